//! Waking an event loop from a thread that may not touch Python.

use std::{
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::Arc,
    task::{Wake, Waker},
};

use ackline::Error;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{error::OrRaise, process::Owned};

/// A descriptor that is readable while some calls are worth polling again.
#[pyclass(frozen, module = "ackline._native")]
pub struct Bell(Owned<Arc<Wire>>);

/// Wakers keep both ends open, so a late ring meets no closed or reused descriptor.
struct Wire {
    rung: Mutex<Vec<u64>>,
    sender: UnixStream,
    receiver: UnixStream,
}

struct Button {
    wire: Arc<Wire>,
    token: u64,
}

impl Wake for Button {
    fn wake(self: Arc<Self>) {
        let mut rung = self.wire.rung.lock();
        rung.push(self.token);
        let first = rung.len() == 1;
        drop(rung);
        if first {
            // It can only fail by being full, and is readable then.
            _ = (&self.wire.sender).write(&[0]);
        }
    }
}

impl Bell {
    pub fn waker(&self, token: u64) -> PyResult<Waker> {
        Ok(Arc::new(Button { wire: self.0.get()?.clone(), token }).into())
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let wire = UnixStream::pair().and_then(|(sender, receiver)| {
            sender.set_nonblocking(true)?;
            receiver.set_nonblocking(true)?;
            Ok(Wire { rung: Mutex::default(), sender, receiver })
        });
        let wire = wire.map_err(|cause| Error::io("make a socket for the event loop", &cause));
        Ok(Self(Owned::new(Arc::new(wire.or_raise()?))))
    }

    fn fileno(&self) -> i32 {
        self.0.data().receiver.as_raw_fd()
    }

    /// The tokens that have rung since the last call.
    fn answer(&self) -> PyResult<Vec<u64>> {
        let wire = self.0.get()?;
        // Read first: a ring that follows the taking of the tokens must leave its byte.
        _ = (&wire.receiver).read(&mut [0; 64]);
        Ok(std::mem::take(&mut *wire.rung.lock()))
    }
}
