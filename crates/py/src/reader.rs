//! A reader. `ackline.Reader` and `ackline.aio.Reader` wrap it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline::{Error, ErrorKind, MessageBatch, PipeOptions, Taken};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};

use crate::{
    batch::Batch,
    call::{Call, aside},
    error::{OrRaise, raise, usage},
    exit::{End, Entry},
    message::Message,
    process::Owned,
    run::{Reply, Run},
    settings::{self, Settings},
    stream::Stream,
    table::Tables,
    writer,
};

/// How long a reader that has acked nothing may wait for more before it says so.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a reader's messages need of it. They do not keep it open.
#[derive(Default)]
pub struct Origin {
    pub name: String,
    pub tables: Tables,
    closing: AtomicBool,
    /// Acks are made in a way that the counts do not show, or the user has been told of their lack.
    excused: AtomicBool,
    told_while_waiting: AtomicBool,
    reached_the_end: AtomicBool,
}

impl Origin {
    #[inline]
    pub fn require_open(&self) -> PyResult<()> {
        if self.closing.load(Relaxed) { Err(self.closed()) } else { Ok(()) }
    }

    #[cold]
    fn closed(&self) -> PyErr {
        let remedy = "Read and ack inside its `with` block, or keep it in a variable until then";
        raise(Error::new(ErrorKind::Closed, "the reader is closed").remedy(remedy).on(&self.name))
    }

    pub fn begin_closing(&self) {
        self.closing.store(true, Relaxed);
    }

    /// What to tell at the close, once.
    pub fn forgotten_acks(&self, reader: &ackline::Reader) -> Option<String> {
        self.missing_acks(reader).filter(|_| !self.excused.swap(true, Relaxed))
    }

    /// What to tell a user who has acked nothing, or has read to the end and left some out.
    fn missing_acks(&self, reader: &ackline::Reader) -> Option<String> {
        let stats = reader.stats();
        let (handed, settled) = (stats.delivered, stats.acked + stats.stale_acks);
        // On a queue a nacked message is handed over anew.
        let left =
            handed.saturating_sub(settled + stats.nacked - stats.redelivered.min(stats.nacked));
        let count = match left {
            0 => return None,
            _ if settled == 0 => format!("none of the {handed} messages read was acked, so they"),
            _ if self.reached_the_end.load(Relaxed) => {
                format!("{left} of the {handed} messages read were not acked, so they")
            }
            _ => return None,
        };
        (reader.stores_acks() && !self.excused.load(Relaxed)).then(|| {
            format!(
                "{}: {count} will come again. Iteration never acks: call ack() on each message or \
                 batch, or use run().",
                self.name
            )
        })
    }
}

/// An open reader, which is its own blocking iterator.
#[pyclass(frozen, module = "ackline._native")]
pub struct Reader(Owned<Open>);

struct Open {
    reader: ackline::Reader,
    origin: Arc<Origin>,
    entry: Entry,
    steps: AtomicU32,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.origin.begin_closing();
    }
}

impl Open {
    #[inline]
    fn take(
        &self,
        how: impl FnOnce(&ackline::Reader) -> ackline::Result<Taken>,
    ) -> PyResult<Taken> {
        self.origin.require_open()?;
        let taken = how(&self.reader).or_raise()?;
        if matches!(taken, Taken::End) {
            self.origin.reached_the_end.store(!self.reader.is_stopped(), Relaxed);
        }
        Ok(taken)
    }

    #[inline]
    fn message(&self, batch: MessageBatch) -> Message {
        Message::new(batch.into_first(), self.origin.clone(), Reply::default())
    }
}

impl Reader {
    pub fn new(reader: ackline::Reader) -> Self {
        let origin =
            Arc::new(Origin { name: reader.stream().name().to_owned(), ..Origin::default() });
        let entry = Entry::new(End::Reader(reader.clone(), origin.clone()));
        Self(Owned::new(Open { reader, origin, entry, steps: AtomicU32::new(0) }))
    }

    /// For another module that takes and acks messages itself.
    pub fn engine(&self) -> PyResult<(ackline::Reader, Arc<Origin>)> {
        Ok((self.acking()?, self.0.data().origin.clone()))
    }

    /// A part of a batch, `None` if there is none yet, or `False` at the end.
    pub fn gather(&self, py: Python<'_>, most: usize, fails: bool) -> PyResult<Py<PyAny>> {
        let open = self.0.get()?;
        match open.take(|reader| reader.try_gather(most, fails))? {
            Taken::Batch(batch) => Batch::new(vec![batch], open.origin.clone()).into_py_any(py),
            Taken::Nothing => Ok(py.None()),
            Taken::End => false.into_py_any(py),
        }
    }

    pub fn gathered(&self, batch: &Batch, most: usize) -> PyResult<()> {
        self.0.get()?.reader.gathered(batch.parts(), most).or_raise()
    }

    pub fn history_path(&self) -> Option<&std::path::Path> {
        self.0.data().reader.history_path()
    }

    fn live(&self) -> PyResult<ackline::Reader> {
        let open = self.0.get()?;
        open.origin.require_open().map(|()| open.reader.clone())
    }

    /// Another reader's offsets would pass over messages of this one that nobody has handled.
    fn own<T>(&self, origin: &Arc<Origin>, marks: T) -> PyResult<T> {
        let same = Arc::ptr_eq(origin, &self.0.data().origin);
        same.then_some(marks).ok_or_else(|| usage("a reader can commit only its own messages"))
    }

    /// For a call that makes the acks itself, and reports what it leaves unacked.
    fn acking(&self) -> PyResult<ackline::Reader> {
        self.live().inspect(|_| self.0.data().origin.excused.store(true, Relaxed))
    }
}

#[pymethods]
impl Reader {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Message>> {
        let open = self.0.get()?;
        // `list(reader)` runs no bytecode, so nothing else would look for a signal.
        let steps = open.steps.load(Relaxed);
        open.steps.store(steps.wrapping_add(1), Relaxed);
        if steps % 4096 == 0 {
            py.check_signals()?;
        }
        loop {
            match open.take(|reader| reader.try_take(1))? {
                Taken::Batch(batch) => return Ok(Some(open.message(batch))),
                Taken::End => return Ok(None),
                Taken::Nothing => self.ready(false)?.block(py, None)?,
            };
        }
    }

    /// The next message, `None` if there is none yet, or `False` at the end.
    fn take(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let open = self.0.get()?;
        match open.take(|reader| reader.try_take(1))? {
            Taken::Batch(batch) => open.message(batch).into_py_any(py),
            Taken::Nothing => Ok(py.None()),
            Taken::End => false.into_py_any(py),
        }
    }

    fn join(&self, batches: Vec<Bound<'_, Batch>>) -> PyResult<Batch> {
        let parts = batches.iter().flat_map(|batch| batch.get().parts()).cloned().collect();
        Ok(Batch::new(parts, self.0.get()?.origin.clone()))
    }

    /// Waits until a take may find something. It takes nothing itself. With `gathering`, the user
    /// has not seen the messages taken so far, and so cannot have acked them.
    fn ready(&self, gathering: bool) -> PyResult<Call> {
        let (reader, origin) = (self.0.get()?.reader.clone(), self.0.data().origin.clone());
        Ok(Call::unit(async move {
            // A queue that keeps order gives no more until what it gave is acked.
            if !gathering
                && reader.stats().acked == 0
                && tokio::time::timeout(PATIENCE, reader.ready()).await.is_err()
                && let Some(note) = origin.missing_acks(&reader)
                && !origin.told_while_waiting.swap(true, Relaxed)
            {
                tracing::warn!("{note}");
            }
            reader.ready().await;
            Ok(())
        }))
    }

    fn run(&self, settings: &Bound<'_, PyDict>) -> PyResult<Run> {
        Run::new(self.acking()?, self.0.data().origin.clone(), &Settings(settings))
    }

    fn pipe(&self, to: &Stream, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        let (reader, to, settings) = (self.acking()?, to.engine()?, Settings(settings));
        let dead_letter = Stream::setting(&settings, "dead_letter")?;
        let options = PipeOptions { writer: settings.writer()?, dead_letter };
        let piped = aside(async move { reader.pipe(&to, options).await });
        Ok(Call::new(async move {
            piped.await.map(|report| (writer::counts(report.written), report.dead_letters))
        }))
    }

    /// Acks all up to and including these messages, or all before these offsets.
    fn commit(&self, through: &Bound<'_, PyAny>) -> PyResult<()> {
        let reader = self.live()?;
        let no_place = || usage("a queue's messages have no offsets to commit");
        let marks =
            if let Ok(message) = through.cast::<Message>() {
                vec![self.own(
                    message.get().origin(),
                    message.get().data().mark().ok_or_else(no_place)?,
                )?]
            } else if let Some(batch) = Batch::inside(through)? {
                let last = |part: &MessageBatch| part.get(part.len() - 1)?.mark();
                let marks = batch.get().parts().iter().map(|part| last(part).ok_or_else(no_place));
                self.own(batch.get().origin(), marks.collect::<PyResult<_>>()?)?
            } else {
                settings::marks(reader.stream(), through)?
            };
        reader.commit(&marks).or_raise()?;
        self.acking().map(drop)
    }

    fn flush(&self) -> PyResult<Call> {
        let reader = self.live()?;
        Ok(Call::unit(async move { reader.flush().await }))
    }

    fn stop(&self) -> PyResult<()> {
        self.0.get().map(|open| open.reader.stop())
    }

    /// Its result is what the user should be told about missing acks, if anything.
    fn close(&self, hurried: bool) -> Call {
        // A child that leaves an inherited `with` block must leave the parent's reader alone.
        let open = self
            .0
            .get()
            .ok()
            .map(|open| (open.entry.close(hurried), open.reader.clone(), open.origin.clone()));
        self.0.data().origin.begin_closing();
        Call::new(async move {
            let Some((closed, reader, origin)) = open else { return Ok(None) };
            closed.await.map(|()| origin.forgotten_acks(&reader))
        })
    }

    #[getter]
    fn stores_acks(&self) -> bool {
        self.0.data().reader.stores_acks()
    }

    fn checkpoint(&self) -> PyResult<Option<String>> {
        Ok(self.0.get()?.reader.checkpoint().map(|cursor| cursor.to_string()))
    }

    /// The fields of `ReaderStats`.
    fn stats(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let s = self.0.get()?.reader.stats();
        let (dead, stale) = (s.dead_letters, s.stale_acks);
        (s.delivered, s.redelivered, s.skipped, s.acked, s.nacked, dead, stale, s.remaining)
            .into_py_any(py)
    }
}
