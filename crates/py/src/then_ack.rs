//! The `then_ack` argument: inputs whose ack follows a write.

use ackline::{MessageBatch, Pending, PendingBatch, Writer};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{
    batch::Batch,
    error::{usage, wrong_type},
    message::Message,
};

/// Messages that a writer has accepted.
#[derive(Clone)]
pub struct Write {
    pub writer: Writer,
    pub handle: Handle,
}

#[derive(Clone)]
pub enum Handle {
    One(Pending),
    Many(PendingBatch),
}

impl Write {
    pub fn is_done(&self) -> bool {
        match &self.handle {
            Handle::One(pending) => pending.is_done(),
            Handle::Many(pending) => pending.is_done(),
        }
    }

    /// Waits for the result, with no more lingering, and leaves a failure unreported.
    pub async fn done(&self) {
        self.writer.hurry();
        match &self.handle {
            Handle::One(pending) => pending.done().await,
            Handle::Many(pending) => pending.done().await,
        }
    }

    fn then_ack(&self, input: impl Into<MessageBatch>) {
        match &self.handle {
            Handle::One(pending) => pending.then_ack(input),
            Handle::Many(pending) => pending.then_ack(input),
        }
    }
}

/// The write that an input's ack follows, if any.
#[derive(Default)]
pub struct Tie(Mutex<Option<Box<Write>>>);

impl Tie {
    pub fn write(&self) -> Option<Box<Write>> {
        self.0.lock().clone()
    }

    /// With two writes the first would ack the input, so only one that failed may be replaced.
    fn require_free(&self, acked: impl FnOnce() -> bool) -> PyResult<()> {
        if self.0.lock().as_ref().is_none_or(|write| write.is_done() && !acked()) {
            return Ok(());
        }
        Err(usage(
            "then_ack names a message that already follows another write. Give then_ack only with \
             the last of its writes, which waits for that writer's earlier ones.",
        ))
    }
}

enum Input {
    Message(Py<Message>),
    Batch(Py<Batch>),
}

#[derive(Default)]
pub struct Inputs(Vec<Input>);

impl Inputs {
    #[inline]
    pub fn new(argument: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let mut inputs = Self::default();
        let Some(argument) = argument else { return Ok(inputs) };
        let wrong = |value: &Bound<'_, PyAny>| {
            wrong_type("then_ack", "a Message, a Batch or a list of them", value)
        };
        if !inputs.add(argument)? {
            for item in argument.try_iter().map_err(|_| wrong(argument))? {
                let item = item?;
                if !inputs.add(&item)? {
                    return Err(wrong(&item));
                }
            }
        }
        Ok(inputs)
    }

    fn add(&mut self, item: &Bound<'_, PyAny>) -> PyResult<bool> {
        if let Ok(message) = item.cast::<Message>() {
            let live = message.get().live()?;
            message.get().tie().require_free(|| live.is_acked())?;
            self.0.push(Input::Message(message.clone().unbind()));
        } else if let Some(batch) = Batch::inside(item)? {
            let mut messages = batch.get().live()?.iter().flat_map(MessageBatch::iter);
            batch.get().tie().require_free(|| messages.all(|message| message.is_acked()))?;
            self.0.push(Input::Batch(batch.clone().unbind()));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    #[inline]
    pub fn follow(&self, write: &Write) {
        for input in &self.0 {
            let tie = match input {
                Input::Message(message) => {
                    write.then_ack(message.get().data().clone());
                    message.get().tie()
                }
                Input::Batch(batch) => {
                    batch.get().parts().iter().for_each(|part| write.then_ack(part.clone()));
                    batch.get().tie()
                }
            };
            *tie.0.lock() = Some(Box::new(write.clone()));
        }
    }
}
