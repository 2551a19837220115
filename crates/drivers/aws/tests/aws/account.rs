//! Queues and topics that last for one test, on the emulator or in a user's own account.

use std::{env, ops::Deref, time::Duration};

use ackline::{CreateSpec, Options, Reader, ReaderOptions, Record, Stream, WriterOptions};
use ackline_testkit::proxy::Proxy;

/// The emulator's `host:port`.
pub fn emulator() -> String {
    let endpoint = env::var("AWS_ENDPOINT_URL").unwrap_or_default();
    let isolated = env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value == "true");
    match endpoint.strip_prefix("http://") {
        Some(server) if isolated && server.starts_with("127.0.0.1:") => server.to_owned(),
        _ => panic!("this test needs the emulator: eval \"$(scripts/servers up aws)\""),
    }
}

/// No test reaches a real account unless that was asked for.
pub fn require_settings() {
    if env::var("ACKLINE_TEST_AWS_ACCOUNT").as_deref() != Ok("1") {
        emulator();
    }
}

pub fn unique(suffix: &str) -> String {
    require_settings();
    format!("ackline-test-{:016x}{suffix}", fastrand::u64(..))
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it took too long")
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

/// A stream whose queue and topic are deleted when it is dropped.
pub struct Scratch {
    stream: Stream,
    pub address: String,
    /// The addresses of its topic, if it has one, and of its queue.
    pub parts: Vec<String>,
}

impl Scratch {
    /// A stream that is not made yet.
    pub fn planned(address: String, parts: Vec<String>) -> Self {
        Self { stream: Stream::new(&address).unwrap(), address, parts }
    }

    /// A new queue. `suffix` is empty or `.fifo`, and may go on with a query.
    pub async fn queue(suffix: &str) -> Self {
        let address = format!("sqs://{}", unique(suffix));
        Self::planned(address.clone(), vec![address]).made().await
    }

    /// A new topic with a new queue subscribed. `suffix` is empty or `.fifo`.
    pub async fn subscription(suffix: &str, raw: bool) -> Self {
        let (topic, queue) = (format!("sns://{}", unique(suffix)), unique(suffix));
        let address = format!("{topic}?subscription={queue}&raw={raw}");
        Self::planned(address, vec![topic, format!("sqs://{queue}")]).made().await
    }

    async fn made(self) -> Self {
        self.create(&CreateSpec::default()).await.unwrap();
        self
    }

    pub fn part(&self, index: usize) -> Stream {
        Stream::new(&self.parts[index]).unwrap()
    }

    pub fn with(&self, pairs: &[&str]) -> Stream {
        let mut options = Options::default();
        pairs.iter().for_each(|pair| options.set_pair(pair).unwrap());
        Stream::with_options(&self.address, options).unwrap()
    }

    /// The same stream, reached through a fault proxy.
    pub fn behind_proxy(&self) -> (Stream, Proxy) {
        let proxy = Proxy::start(&emulator());
        let endpoint = format!("endpoint=http://{}", proxy.address());
        (self.with(&[&endpoint, "request_timeout=2s"]), proxy)
    }

    pub async fn detail(&self, name: &str) -> String {
        self.info().await.unwrap().details[name].clone()
    }

    /// Waits until the queue holds no message, visible or not.
    pub async fn emptied(&self) {
        until(async || self.info().await.unwrap().listing.messages == Some(0)).await;
    }
}

impl Deref for Scratch {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let remove = async {
            for part in &self.parts {
                // The test may have deleted it, or never made it.
                Stream::new(part).unwrap().delete().await.ok();
            }
        };
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| drop(scope.spawn(|| runtime().block_on(remove))));
    }
}

pub async fn write(stream: &Stream, records: &[Record]) {
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    assert_eq!(soon(writer.send_many(records.to_vec())).await.unwrap().len(), records.len());
    writer.close().await.unwrap();
}

pub async fn reader(stream: &Stream) -> Reader {
    stream.reader(ReaderOptions::default()).await.unwrap()
}

/// Reads and acks `count` messages.
pub async fn read(stream: &Stream, count: usize) -> Vec<Record> {
    let reader = reader(stream).await;
    let mut records = Vec::new();
    while records.len() < count {
        let message = soon(reader.next()).await.unwrap().unwrap();
        records.push(message.record().into());
        message.ack();
    }
    reader.close().await.unwrap();
    records
}

pub fn text(record: &Record) -> &str {
    str::from_utf8(record.value.as_deref().unwrap()).unwrap()
}

pub fn numbered(count: usize) -> impl Iterator<Item = Record> {
    (0..count).map(|number| Record::new(number.to_string()))
}
