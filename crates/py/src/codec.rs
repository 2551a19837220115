//! A codec, or a filter function, that is written in Python.

use ackline::{Batch, Codec, Record, RecordRef, Result, Time, async_trait};
use futures_util::{StreamExt, stream::BoxStream};
use pyo3::{
    prelude::*,
    types::{PyBool, PyList, PyTuple},
};

use crate::{
    error::wrong_type,
    host::Client,
    record::{self, Converter, Extras},
};

/// The engine's filters cannot wait for Python. So a filter function runs with the codec, and a
/// message that it refuses becomes one with this key and no value, which a filter then skips.
const FILTERED_OUT: &[u8] = b"\xffackline filtered out\x00\x9c\x1d\x5e\xa7\x31\xc4\x08\x6b";

pub fn is_filtered_out(record: &RecordRef<'_>) -> bool {
    record.value.is_none() && record.key == Some(FILTERED_OUT)
}

pub struct HostedCodec(pub Client);

/// The one argument of a call that takes messages: a list of `ackline.Record`.
pub fn records<'py>(py: Python<'py>, batch: &Batch) -> PyResult<Bound<'py, PyTuple>> {
    let (class, list) = (record::record_class(py)?, PyList::empty(py));
    for record in batch.iter() {
        list.append(class.call1(record::fields(py, record)?)?)?;
    }
    (list,).into_pyobject(py)
}

impl HostedCodec {
    fn convert(&self, method: &'static str, batch: &Batch) -> BoxStream<'static, Result<Record>> {
        let (asked, given, mut converter) = (batch.clone(), batch.clone(), Converter::default());
        let convert = move |row, answer: &Bound<'_, PyAny>| {
            let original = given.get(row);
            // The verdict of a filter function with no codec, or its refusal of what one gave.
            if let Ok(passes) = answer.cast::<PyBool>() {
                let refused = || Record::default().key(FILTERED_OUT);
                return Ok(if passes.is_true() { original.into() } else { refused() });
            }
            if !answer.is_instance(record::record_class(answer.py())?)? {
                return Err(wrong_type(&format!("what `{method}` returns"), "a Record", answer));
            }
            let mut record =
                converter.convert(answer, &Extras::default(), |record| Record::from(record))?;
            // A datetime has no nanoseconds, so one that comes back unchanged gets them again.
            let micros = |time: Option<Time>| time.map(|time| time.nanos().div_euclid(1000));
            if micros(record.time) == micros(original.time) {
                record.time = original.time;
            }
            Ok(record)
        };
        let arguments = Box::new(move |py: Python<'_>| records(py, &asked).map(Bound::unbind));
        self.0.ask_for_many(method, arguments, convert).take(batch.len()).boxed()
    }

    async fn convert_one(&self, method: &'static str, record: Record) -> Result<Record> {
        let mut answers = self.convert(method, &Batch::from_iter([&record]));
        answers.next().await.expect("there is an answer for each row")
    }
}

#[async_trait]
impl Codec for HostedCodec {
    async fn encode(&self, record: Record) -> Result<Record> {
        self.convert_one("encode", record).await
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        self.convert_one("decode", record).await
    }

    fn encode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        self.convert("encode", batch)
    }

    fn decode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        self.convert("decode", batch)
    }
}
