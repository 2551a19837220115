//! What became of written messages.

use ackline::Status;
use pyo3::{
    exceptions::PyIndexError,
    prelude::*,
    types::{PyList, PySlice},
};

use crate::error::raise;

/// The result for one message.
#[pyclass(frozen, module = "ackline")]
pub struct Receipt(pub ackline::Receipt);

#[pymethods]
impl Receipt {
    /// `stored`, `duplicate`, `failed`, or `unknown` if it may be stored, as after a lost reply.
    #[getter]
    fn status(&self) -> &'static str {
        self.0.status().as_str()
    }

    /// Whether it is known to be in the stream: stored, or a duplicate.
    #[getter]
    fn confirmed(&self) -> bool {
        self.0.error().is_none()
    }

    /// Why it is failed or unknown.
    #[getter]
    fn error(&self) -> Option<PyErr> {
        self.0.error().cloned().map(raise)
    }

    /// The cursor after it. A duplicate has none, and nor has a message on a queue.
    #[getter]
    fn cursor(&self) -> Option<String> {
        self.0.cursor().map(|cursor| cursor.to_string())
    }

    /// The shard in which a log stored it.
    #[getter]
    fn shard(&self) -> Option<u32> {
        self.0.shard()
    }

    /// The offset at which a log stored it.
    #[getter]
    fn offset(&self) -> Option<u64> {
        self.0.offset()
    }

    fn __repr__(&self) -> String {
        let detail = match (self.shard().zip(self.offset()), self.0.error()) {
            (Some((shard, offset)), _) => format!(" shard={shard} offset={offset}"),
            (None, error) => {
                error.map(|error| format!(": {}", error.message())).unwrap_or_default()
            }
        };
        format!("<ackline.Receipt {}{detail}>", self.status())
    }
}

/// A sequence with a `Receipt` for each message, in their order.
#[pyclass(frozen, sequence, module = "ackline")]
pub struct Receipts(pub ackline::Receipts);

#[pymethods]
impl Receipts {
    #[new]
    fn empty() -> Self {
        Self(ackline::Receipts::default())
    }

    /// How many are stored.
    #[getter]
    fn stored(&self) -> usize {
        self.0.count(Status::Stored)
    }

    /// How many were stored before, under the same producer id.
    #[getter]
    fn duplicates(&self) -> usize {
        self.0.count(Status::Duplicate)
    }

    /// How many are not stored.
    #[getter]
    fn failed(&self) -> usize {
        self.0.count(Status::Failed)
    }

    /// How many may or may not be stored.
    #[getter]
    fn unknown(&self) -> usize {
        self.0.count(Status::Unknown)
    }

    /// The indexes of those that are failed or unknown.
    #[getter]
    fn unconfirmed(&self) -> Vec<usize> {
        self.0.runs().filter(|run| run.2.is_some()).flat_map(|run| run.0).collect()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, len) = (index.py(), self.0.len() as isize);
        let at = |index: isize| self.0.get(usize::try_from(index).ok()?).map(Receipt);
        if let Ok(slice) = index.cast::<PySlice>() {
            let slice = slice.indices(len)?;
            let indexes = (0..slice.slicelength as isize).map(|n| slice.start + n * slice.step);
            return Ok(PyList::new(py, indexes.map(at))?.into_any());
        }
        let index: isize = index.extract()?;
        let receipt = at(if index < 0 { index + len } else { index });
        Ok(Bound::new(py, receipt.ok_or_else(|| PyIndexError::new_err("no such receipt"))?)?
            .into_any())
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let builtins = this.py().import("builtins")?;
        let indexes = builtins.call_method1("range", (this.get().0.len(),))?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, indexes))
    }

    fn __repr__(&self) -> String {
        let counts = [Status::Stored, Status::Duplicate, Status::Failed, Status::Unknown]
            .map(|status| (self.0.count(status), status.as_str()));
        let shown = counts.iter().filter(|count| count.0 > 0 || count.1 == "stored");
        let shown: Vec<_> = shown.map(|(count, status)| format!("{count} {status}")).collect();
        format!("<ackline.Receipts {}>", shown.join(", "))
    }
}
