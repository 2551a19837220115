//! A stream in a temporary folder, and short ways to write and read it.

use std::{
    fs,
    ops::{Deref, Range},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ackline_core::{
    Batch, Budget, Driver, Fate, Leased, Locate, LogEvent, LogSource, Mark, Position, QueueEvent,
    QueueSource, Record, Result, SendContext, Settle, Shard, Sink, SinkSpec, Source, SourceSpec,
};
use tempfile::TempDir;

/// How long a test waits for something that must happen.
pub const DEADLINE: Duration = Duration::from_secs(60);

pub const WAITING: Budget = Budget { messages: 1000, bytes: 1 << 20, wait: DEADLINE };
pub const AT_ONCE: Budget = Budget { wait: Duration::ZERO, ..WAITING };

pub fn open(address: &str) -> Result<Arc<dyn Driver>> {
    ackline_log::open(address.parse()?)
}

pub fn at(offset: u64) -> Vec<Mark> {
    vec![Mark { shard: Shard::default(), position: Position::at(offset) }]
}

/// Messages of 100 bytes that hold their number.
pub fn numbered(numbers: Range<u64>) -> Vec<Record> {
    numbers.map(|number| Record::new(format!("{number:0100}"))).collect()
}

pub fn numbers<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<u64> {
    let number = |record: &Record| str::from_utf8(record.value.as_ref()?).ok()?.parse().ok();
    records.into_iter().map(|record| number(record).unwrap()).collect()
}

pub fn records(batch: &Batch) -> Vec<Record> {
    batch.iter().map(Record::from).collect()
}

/// Sends messages whose sequences start at `sequence`.
pub async fn send(sink: &dyn Sink, sequence: u64, records: &[Record]) -> Vec<(usize, Fate)> {
    let sequences: Vec<u64> = (sequence..).take(records.len()).collect();
    let deadline = tokio::time::Instant::now() + DEADLINE;
    let context = SendContext { writer: 1, sequences: &sequences, deadline };
    sink.send(&records.iter().collect(), &context).await.unwrap().runs().to_vec()
}

/// Stores messages, and gives the offset of the first.
pub async fn store(sink: &dyn Sink, sequence: u64, records: &[Record]) -> u64 {
    match send(sink, sequence, records).await[..] {
        [(_, Fate::Stored(Some(place)))] => place.offset,
        ref other => panic!("{other:?}"),
    }
}

/// Reads what is there, and gives the error that stopped it, if any.
pub async fn drain(source: &dyn LogSource) -> (Vec<Record>, Result<()>) {
    let mut all = Vec::new();
    loop {
        match source.fetch(AT_ONCE).await {
            Ok(LogEvent::Messages(fetched)) => all.extend(records(&fetched.batch)),
            Ok(LogEvent::Idle) => return (all, Ok(())),
            Ok(_) => {}
            Err(error) => return (all, Err(error)),
        }
    }
}

/// Takes up to `messages` from a shared group, waiting for the first.
pub async fn take(queue: &dyn QueueSource, messages: usize) -> Leased {
    match queue.receive(Budget { messages, ..WAITING }).await.unwrap() {
        QueueEvent::Messages(leased) => leased,
        other => panic!("{other:?}"),
    }
}

pub async fn settle(queue: &dyn QueueSource, leased: &Leased, rows: Range<usize>, how: Settle) {
    let receipts: Vec<_> = leased.deliveries[rows].iter().map(|d| d.receipt.clone()).collect();
    assert!(queue.settle(&receipts, &how).await.unwrap().is_empty());
}

pub fn flip(path: &Path, byte: u64) {
    let file = fs::OpenOptions::new().read(true).write(true).open(path).unwrap();
    let mut old = [0];
    file.read_exact_at(&mut old, byte).unwrap();
    file.write_all_at(&[!old[0]], byte).unwrap();
}

pub fn len(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

pub fn resize(path: &Path, len: u64) {
    fs::OpenOptions::new().write(true).open(path).unwrap().set_len(len).unwrap();
}

pub struct Log {
    pub path: PathBuf,
    driver: Arc<dyn Driver>,
    _root: Option<TempDir>,
}

impl Deref for Log {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        &*self.driver
    }
}

impl Log {
    pub fn new(options: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let log = Self::at(&root.path().join("s"), options);
        Self { _root: Some(root), ..log }
    }

    pub fn at(path: &Path, options: &str) -> Self {
        let driver = open(&format!("file://{}?{options}", path.display())).unwrap();
        Self { path: path.to_owned(), driver, _root: None }
    }

    /// A copy of the stream in `folder`.
    pub fn copy_of(folder: &Path) -> Self {
        let copy = Self::new("");
        let copied =
            std::process::Command::new("cp").arg("-R").arg(folder).arg(&copy.path).status();
        assert!(copied.unwrap().success());
        copy
    }

    pub async fn writer(&self, producer: Option<&str>) -> Result<Box<dyn Sink>> {
        self.sink(&SinkSpec { producer: producer.map(str::to_owned), ..SinkSpec::default() }).await
    }

    /// Writes numbered messages, `each` to a batch.
    pub async fn fill(&self, numbers: Range<u64>, each: usize) {
        let sink = self.writer(None).await.unwrap();
        for batch in numbered(numbers).chunks(each) {
            store(&*sink, 0, batch).await;
        }
        sink.close().await.unwrap();
    }

    pub async fn reader(&self, spec: SourceSpec) -> Result<Box<dyn LogSource>> {
        let Source::Log(source) = self.source(&spec).await? else { panic!("not a log") };
        Ok(source)
    }

    pub async fn member(&self, group: &str) -> Result<Box<dyn LogSource>> {
        self.reader(SourceSpec { group: Some(group.into()), ..SourceSpec::default() }).await
    }

    pub async fn worker(&self, group: &str, end: Option<u64>) -> Result<Box<dyn QueueSource>> {
        let (group, end) = (Some(group.into()), end.map(at));
        let spec = SourceSpec { group, shared: true, end, ..SourceSpec::default() };
        let Source::Queue(source) = self.source(&spec).await? else { panic!("not a queue") };
        Ok(source)
    }

    pub async fn try_read(&self) -> (Vec<Record>, Result<()>) {
        match self.reader(SourceSpec::default()).await {
            Ok(source) => drain(&*source).await,
            Err(error) => (Vec::new(), Err(error)),
        }
    }

    pub async fn read(&self) -> Vec<Record> {
        let (all, ending) = self.try_read().await;
        ending.unwrap();
        all
    }

    pub async fn offset(&self, place: Locate) -> u64 {
        self.locate(&place).await.unwrap()[0].position.offset
    }

    /// The files in the stream's folder, or one below it, that end so.
    pub fn files(&self, folder: &str, ending: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path.join(folder)).into_iter().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.retain(|path| path.to_str().unwrap().ends_with(ending));
        files.sort();
        files
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        self.files("", ".seg")
    }
}
