//! A back end that is written in Python, as a driver. To the engine it is a queue.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline::{
    Batch, BatchBuilder, Bytes, Capabilities, Error, ErrorKind, Model, Result, async_trait,
    driver::{
        Budget, Delivery, Driver, Fate, KeyOrder, Lease, Leased, Limits, Link, Outcomes,
        QueueEvent, QueueSource, SendContext, Settle, Sink, SinkSpec, Source, SourceSpec,
    },
};
use parking_lot::Mutex;
use pyo3::{
    prelude::*,
    types::{PyList, PyTuple},
};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    arguments::{count, duration},
    codec,
    error::usage,
    host::{Client, Failure, Host, error_of},
    record::{Converter, Extras},
    settings::{Settings, text},
};

/// Blocking methods run one at a time, so this is also how long an ack may wait behind a receive.
const LONGEST_RECEIVE: Duration = Duration::from_millis(500);
/// The least time between empty receives, for a back end that does not wait.
const IDLE_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_DISCONNECT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct HostedDriver {
    client: Client,
    name: String,
    reads: bool,
    writes: bool,
    max_batch: usize,
    lease: Option<Duration>,
    extends: bool,
    receipts: Arc<Receipts>,
}

impl HostedDriver {
    pub fn new(settings: &Settings<'_, '_>) -> PyResult<Self> {
        let host = settings.any("host")?.ok_or_else(|| usage("the back end has no host"))?;
        let lease = settings.get("lease", duration)?;
        let max_batch = settings.get("max_batch", count)?.unwrap_or(0);
        if max_batch == 0 || lease.is_some_and(|lease| lease.is_zero()) {
            return Err(usage("a back end's max_batch and lease cannot be zero"));
        }
        Ok(Self {
            client: host.cast::<Host>()?.get().client()?,
            name: settings.get("name", text)?.unwrap_or_default(),
            reads: settings.flag("receive")?,
            writes: settings.flag("send")?,
            extends: settings.flag("extend")?,
            max_batch,
            lease,
            receipts: Arc::default(),
        })
    }

    async fn call(&self, method: &'static str) -> Result<()> {
        self.client.ask(method, Box::new(|py| Ok(PyTuple::empty(py).unbind())), |_| Ok(())).await
    }

    async fn connect(&self, able: bool, method: &str) -> Result<Box<Self>> {
        if !able {
            return Err(Error::unsupported(format!("this back end has no `{method}` method")));
        }
        self.call("connect").await.map(|()| Box::new(self.clone()))
    }
}

#[async_trait]
impl Driver for HostedDriver {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new(Model::Queue)
    }

    async fn sink(&self, _: &SinkSpec) -> Result<Box<dyn Sink>> {
        Ok(self.connect(self.writes, "send").await?)
    }

    async fn source(&self, _: &SourceSpec) -> Result<Source> {
        Ok(Source::Queue(self.connect(self.reads, "receive").await?))
    }
}

#[async_trait]
impl Link for HostedDriver {
    async fn reconnect(&self) -> Result<()> {
        // A broken connection may fail to close, which must not stop a new one.
        if let Err(error) = self.call("disconnect").await {
            tracing::debug!("{}: {}", self.name, error.message());
        }
        self.call("connect").await
    }

    async fn close(&self) -> Result<()> {
        let closed = timeout(LONGEST_DISCONNECT, self.call("close")).await;
        closed.map_err(|_| Error::new(ErrorKind::Connection, "`disconnect` did not return"))?
    }
}

#[async_trait]
impl Sink for HostedDriver {
    fn limits(&self) -> Limits {
        Limits { max_messages: self.max_batch, ..Limits::default() }
    }

    async fn send(&self, batch: &Batch, _: &SendContext<'_>) -> Result<Outcomes> {
        let (count, batch) = (batch.len(), batch.clone());
        let arguments =
            Box::new(move |py: Python<'_>| codec::records(py, &batch).map(Bound::unbind));
        let outcomes = move |answer: &Bound<'_, PyAny>| {
            let fate = |failure: Option<Failure>| {
                failure.map_or(Fate::Stored(None), |failure| Fate::Failed(error_of(failure)))
            };
            Ok(match answer.extract::<Option<Vec<Option<Failure>>>>()? {
                Some(failures) => failures.into_iter().map(fate).collect(),
                None => Outcomes::all(count, Fate::Stored(None)),
            })
        };
        self.client.ask("send", arguments, outcomes).await
    }
}

#[async_trait]
impl QueueSource for HostedDriver {
    fn lease(&self) -> Lease {
        let days = Duration::from_secs(30 * 86_400);
        Lease {
            duration: self.lease,
            max_hold: if self.extends { days } else { Duration::ZERO },
            max_delay: days,
            max_receive: self.max_batch,
            max_receives: 1,
            max_settle: self.max_batch,
            order: KeyOrder::None,
        }
    }

    async fn receive(&self, budget: Budget) -> Result<QueueEvent> {
        let (wait, began) = (budget.wait.min(LONGEST_RECEIVE), Instant::now());
        let arguments = Box::new(move |py: Python<'_>| {
            (budget.messages, wait.as_secs_f64()).into_pyobject(py).map(Bound::unbind)
        });
        let receipts = self.receipts.clone();
        let event =
            self.client.ask("receive", arguments, move |answer| receipts.event(answer)).await?;
        if matches!(event, QueueEvent::Idle) {
            sleep_until(began + IDLE_PAUSE).await;
        }
        Ok(event)
    }

    async fn settle(&self, receipts: &[Bytes], how: &Settle) -> Result<Vec<(usize, Error)>> {
        let (method, seconds) = match how {
            Settle::Ack => ("ack", None),
            Settle::Release(delay) => ("release", Some(delay.as_secs_f64())),
            Settle::Extend(by) => ("extend", Some(by.as_secs_f64())),
        };
        let (known, receipts) = (self.receipts.clone(), receipts.to_vec());
        let arguments = Box::new(move |py: Python<'_>| {
            let objects = known.objects(py, &receipts)?;
            match seconds {
                Some(seconds) => (objects, seconds).into_pyobject(py).map(Bound::unbind),
                None => (objects,).into_pyobject(py).map(Bound::unbind),
            }
        });
        self.client.ask(method, arguments, |_| Ok(Vec::new())).await
    }
}

/// The Python objects that the engine's receipts stand for.
#[derive(Default)]
struct Receipts {
    objects: Mutex<HashMap<u64, Arc<Py<PyAny>>>>,
    next: AtomicU64,
}

/// A receipt's bytes. Its object is kept for as long as the engine keeps those.
struct Token(Arc<Receipts>, [u8; 8]);

impl AsRef<[u8]> for Token {
    fn as_ref(&self) -> &[u8] {
        &self.1
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        // The object's finaliser may run Python code, so it is dropped once the lock is free.
        let object = self.0.objects.lock().remove(&u64::from_le_bytes(self.1));
        drop(object);
    }
}

impl Receipts {
    /// From `None` for the end, or a list of `(message, receipt, attempt)`.
    fn event(self: &Arc<Self>, answer: &Bound<'_, PyAny>) -> PyResult<QueueEvent> {
        type Item<'py> = (Bound<'py, PyAny>, Py<PyAny>, Option<u32>);
        let Some(items) = answer.extract::<Option<Vec<Item<'_>>>>()? else {
            return Ok(QueueEvent::Ended);
        };
        let (mut batch, mut deliveries) = (BatchBuilder::default(), Vec::new());
        let (mut converter, extras) = (Converter::default(), Extras::default());
        for (message, object, count) in items {
            converter.convert(&message, &extras, |record| batch.push(record))?;
            let number = self.next.fetch_add(1, Relaxed);
            self.objects.lock().insert(number, Arc::new(object));
            let receipt = Bytes::from_owner(Token(self.clone(), number.to_le_bytes()));
            deliveries.push(Delivery { receipt, count, ..Delivery::default() });
        }
        Ok(match deliveries.is_empty() {
            true => QueueEvent::Idle,
            false => {
                QueueEvent::Messages(Leased { batch: batch.finish(), deliveries, positions: None })
            }
        })
    }

    fn objects<'py>(&self, py: Python<'py>, receipts: &[Bytes]) -> PyResult<Bound<'py, PyList>> {
        let known = self.objects.lock();
        let find =
            |receipt: &Bytes| known.get(&u64::from_le_bytes(*receipt.first_chunk()?)).cloned();
        let objects: Vec<_> = receipts.iter().filter_map(find).collect();
        drop(known);
        PyList::new(py, objects.iter().map(|object| object.bind(py)))
    }
}
