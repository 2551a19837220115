//! Messages, folders and streams for seeds and round trips.

use std::{path::Path, sync::LazyLock};

use ackline::{Bytes, Header, Record, Stream, Time, WriterOptions};
use libfuzzer_sys::arbitrary::{Arbitrary, Unstructured};
use tokio::runtime::{Builder, Runtime};

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    RUNTIME.block_on(work)
}

/// The message at an offset of every seed stream. Neighbours differ in which parts they have.
pub fn message(offset: u64) -> Record {
    let record = match offset % 4 {
        0 => Record::new(format!(r#"{{"n":{offset}}}"#)),
        1 => Record::new(vec![0xff, offset as u8]).key("key"),
        2 => Record::default().key("").header("name", "value"),
        _ => Record::new("").header("a", "").header("a", "\u{e9}\n"),
    };
    record.time(Time::from_millis(1_700_000_000_000 + (offset as i64 ^ 5)))
}

/// A message whose parts are cut from the input.
pub fn message_of(input: &[u8]) -> Record {
    type Part<'a> = Option<&'a [u8]>;
    type Parts<'a> = (Part<'a>, Option<i64>, Vec<(&'a [u8], Part<'a>)>, Part<'a>);
    let (key, time, headers, value) =
        Parts::arbitrary_take_rest(Unstructured::new(input)).unwrap_or_default();
    let copy = Bytes::copy_from_slice;
    let header = |(name, value): (_, Part<'_>)| Header { name: copy(name), value: value.map(copy) };
    Record {
        value: value.map(copy),
        key: key.map(copy),
        headers: headers.into_iter().map(header).collect(),
        time: time.filter(|time| *time != i64::MIN).map(Time::from_nanos),
    }
}

pub fn stream_in(folder: &Path) -> Stream {
    Stream::new(&format!("file://{}?segment_bytes=1KiB", folder.display())).unwrap()
}

/// A new embedded stream of so many messages, in frames of three.
pub async fn filled(folder: &Path, count: u64) -> Stream {
    let stream = stream_in(folder);
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    for some in (0..count).map(message).collect::<Vec<_>>().chunks(3) {
        writer.submit_batch(some.iter().collect()).await.unwrap();
        writer.flush().await.unwrap();
    }
    writer.close().await.unwrap();
    stream
}

pub fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
