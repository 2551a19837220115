//! A scratch source, stream and target, and chunks made by hand.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant, UNIX_EPOCH},
};

use ackline::{ReaderOptions, Record, Result, Stream, WriterOptions};
use ackline_files::{
    Chunk, Control, ReceiveOptions, ReceiveReport, SendOptions, SendReport, receive, send, sha512,
};
use tempfile::TempDir;
use tokio::task::JoinHandle;

pub type Tree = BTreeMap<String, Vec<u8>>;

pub struct Lab {
    folder: TempDir,
    pub stream: Stream,
}

impl Lab {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        let stream = Stream::new(&format!("file://{}/stream", folder.path().display())).unwrap();
        Self { folder, stream }
    }

    pub fn on(stream: Stream) -> Self {
        Self { stream, ..Self::new() }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn put(&self, path: &str, data: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), data).unwrap();
    }

    pub fn set_time(&self, path: &str, seconds: f64) {
        let time = UNIX_EPOCH + Duration::from_secs_f64(seconds);
        File::open(self.path(path)).unwrap().set_modified(time).unwrap();
    }

    pub fn time(&self, path: &str) -> f64 {
        let time = fs::metadata(self.path(path)).unwrap().modified().unwrap();
        time.duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
    }

    /// The regular files below a folder, but for a receiver's own.
    pub fn tree(&self, folder: &str) -> Tree {
        let root = self.path(folder);
        let entries = walkdir::WalkDir::new(&root).into_iter();
        let entries = entries.filter_entry(|entry| entry.file_name() != ".ackline").flatten();
        let file = |path: &Path| {
            let name = path.strip_prefix(&root).unwrap().to_string_lossy().into_owned();
            Some((name, fs::read(path).ok()?))
        };
        entries.filter(|it| it.file_type().is_file()).filter_map(|it| file(it.path())).collect()
    }

    pub fn options(&self) -> SendOptions {
        SendOptions {
            settle: Some(Duration::ZERO),
            chunk_size: Some(1024),
            state_dir: Some(self.path("state")),
            ..SendOptions::default()
        }
    }

    pub async fn send(&self) -> SendReport {
        self.send_with(self.options()).await.unwrap()
    }

    pub async fn send_with(&self, options: SendOptions) -> Result<SendReport> {
        self.start_sending(options).end().await
    }

    pub fn start_sending(&self, options: SendOptions) -> Running<SendReport> {
        let (source, stream) = (self.path("in"), self.stream.clone());
        Running::start(async move |control| send(&source, &stream, options, &control).await)
    }

    pub async fn receive(&self) -> ReceiveReport {
        self.receive_with(ReceiveOptions::default()).await.unwrap()
    }

    pub async fn receive_with(&self, options: ReceiveOptions) -> Result<ReceiveReport> {
        self.start_receiving("out", options).end().await
    }

    pub fn start_receiving(&self, folder: &str, options: ReceiveOptions) -> Running<ReceiveReport> {
        let (folder, stream) = (self.path(folder), self.stream.clone());
        Running::start(async move |control| receive(&stream, &folder, options, &control).await)
    }

    pub async fn write(&self, records: &[Record]) {
        let writer = self.stream.writer(WriterOptions::default()).await.unwrap();
        writer.send_many(records.to_vec()).await.unwrap();
        writer.close().await.unwrap();
    }
}

pub async fn stored(stream: &Stream) -> Vec<Record> {
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let mut records = Vec::new();
    while let Some(message) = reader.next().await.unwrap() {
        records.push(message.record().into());
    }
    records
}

pub struct Running<T> {
    pub control: Control,
    task: JoinHandle<Result<T>>,
}

impl<T: Send + 'static> Running<T> {
    fn start<F: Future<Output = Result<T>> + Send + 'static>(
        run: impl FnOnce(Control) -> F,
    ) -> Self {
        let control = Control::default();
        Self { task: tokio::spawn(run(control.clone())), control }
    }

    pub async fn end(self) -> Result<T> {
        tokio::time::timeout(PATIENCE, self.task).await.expect("it hangs").unwrap()
    }

    pub async fn stop(self) -> T {
        self.control.stop();
        self.end().await.unwrap()
    }
}

const PATIENCE: Duration = Duration::from_secs(90);

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut data = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}

pub fn tree<const N: usize>(files: [(&str, &[u8]); N]) -> Tree {
    files.into_iter().map(|(path, data)| (path.to_owned(), data.to_vec())).collect()
}

/// A file's messages, with 100 bytes in each.
pub fn chunks(path: &str, data: &[u8], mtime: f64) -> Vec<Record> {
    cut(path, data, mtime, &Vec::from_iter((100..data.len()).step_by(100)))
}

/// A file's messages, with a new one at each of these offsets.
pub fn cut(path: &str, data: &[u8], mtime: f64, cuts: &[usize]) -> Vec<Record> {
    let (subdir, filename) = path.rsplit_once('/').unwrap_or(("", path));
    let (bounds, file_hash) = ([&[0], cuts, &[data.len()]].concat(), &sha512(data));
    let message = |(nth, span): (usize, &[usize])| {
        let data = &data[span[0]..span[1]];
        record(Chunk {
            filename,
            file_hash,
            chunk_hash: &sha512(data),
            offset: span[0] as u64,
            index: nth as u64 + 1,
            count: cuts.len() as u64 + 1,
            subdir,
            filename_append: "",
            data,
            mtime,
        })
    };
    bounds.windows(2).enumerate().map(message).collect()
}

pub fn record(chunk: Chunk<'_>) -> Record {
    Record::new(chunk.encode()).key(chunk.key())
}

pub fn chunk(record: &Record) -> Chunk<'_> {
    Chunk::decode(record.value.as_deref().unwrap()).unwrap()
}
