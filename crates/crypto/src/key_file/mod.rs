//! Encryption with the keys in a file that writers and readers share.

mod envelope;
mod text;

use std::{
    fmt,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use ackline::{
    Batch, Bytes, Codec, Error, ErrorKind, Header, Record, RecordRef, Result, Stream,
    WriterOptions, async_trait,
};
use futures_util::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use self::envelope::Ring;
use crate::secret::{self, random, sha256};

/// How often the file is looked at for a rotation.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The headers that a dead letter gains outside its envelope.
const DEAD_LETTER: &[u8] = b"ackline-dead-";

/// A codec that encrypts each message's value, key and headers with the newest key of a file, and
/// decrypts with any of them. It follows changes to the file.
///
/// The stored key is a keyed digest of the real one, so partitioning and order by key still work.
#[derive(Clone)]
pub struct KeyFile {
    file: Arc<Watched>,
    allow_plaintext: bool,
    /// For a writer with a producer id, which must store the same bytes on each run: a nonce that
    /// the id gives, and the next sequence to add to it. The cipher is safe under a repeated nonce.
    counted: Option<Arc<(u128, AtomicU64)>>,
}

struct Watched {
    path: PathBuf,
    loaded: Mutex<Loaded>,
    warned: AtomicBool,
}

struct Loaded {
    ring: Arc<Ring>,
    stamp: Option<Stamp>,
    looked: Instant,
    revision: u64,
}

type Stamp = [i64; 4];

/// Tells a file from its earlier states. A pipe, which can be read only once, has none.
fn stamp(path: &Path) -> Option<Stamp> {
    let found = path.metadata().ok().filter(|found| found.is_file())?;
    Some([found.ino() as i64, found.len() as i64, found.ctime(), found.ctime_nsec()])
}

fn load(path: &Path) -> Result<(Zeroizing<String>, text::Secrets)> {
    let bytes = secret::read("the key file", path)?;
    if bytes.is_empty() && stamp(path).is_none() {
        return Err(Error::usage(format!("{} gives nothing", path.display()))
            .remedy("A pipe can be read only once, so use a file if two streams need the key"));
    }
    let parsed =
        text::as_text(&bytes).and_then(|text| Ok((text.to_owned().into(), text::parse(text)?)));
    parsed.map_err(|error| error.context(path.display()))
}

impl KeyFile {
    /// Makes a file with one key, for this user alone, and gives the key's id. It never overwrites.
    pub fn create(path: impl AsRef<Path>) -> Result<String> {
        let (text, id) = text::fresh();
        secret::create(path.as_ref(), text.as_bytes()).map_err(|error| match error.kind() {
            ErrorKind::Conflict => error.remedy("To add a key to it, use `ackline keys rotate`"),
            _ => error,
        })?;
        Ok(id)
    }

    /// Adds a key, which writers then use, and gives its id. The older keys stay for reading.
    pub fn rotate(path: impl AsRef<Path>) -> Result<String> {
        let (path, _lock) = (path.as_ref(), secret::lock(path.as_ref())?);
        let (text, id) = text::with_new_key(&load(path)?.0);
        secret::replace(path, text.as_bytes())?;
        Ok(id)
    }

    /// Removes a key other than the newest. What it encrypted can no longer be read.
    pub fn retire(path: impl AsRef<Path>, id: &str) -> Result<()> {
        let (path, _lock) = (path.as_ref(), secret::lock(path.as_ref())?);
        let (text, secrets) = load(path)?;
        let is_it = |key| hex::encode(text::id(key)).eq_ignore_ascii_case(id);
        match secrets.keys.iter().rev().position(is_it) {
            None => Err(Error::usage(format!("{} has no key of that id", path.display()))
                .remedy("`ackline keys list` shows the ids")),
            Some(0) => Err(Error::usage(format!("key {id} is the one that writers use"))
                .remedy("First add another with `ackline keys rotate`")),
            Some(_) => secret::replace(path, text::without_key(&text, id).as_bytes()),
        }
    }

    /// Reads a key file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (stamp, ring) = (stamp(path), Arc::new(Ring::new(&load(path)?.1)));
        secret::warn_if_exposed(path);
        let loaded = Mutex::new(Loaded { ring, stamp, looked: Instant::now(), revision: 0 });
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let file = Arc::new(Watched { path, loaded, warned: AtomicBool::new(false) });
        Ok(Self { file, allow_plaintext: false, counted: None })
    }

    /// Whether a message with no envelope is handed over as it is. By default it is refused, since
    /// anybody may have written it.
    pub fn allow_plaintext(self, allow_plaintext: bool) -> Self {
        Self { allow_plaintext, ..self }
    }

    /// The ids of the keys, of which the last is the one that writers use.
    pub fn ids(&self) -> Vec<String> {
        self.file.ring(Duration::ZERO).ids()
    }

    /// Encrypts messages into one buffer, which the results share.
    fn seal<'a>(
        &self,
        records: impl ExactSizeIterator<Item = RecordRef<'a>>,
        size: usize,
    ) -> impl Iterator<Item = Result<Record>> {
        let (ring, count) = (self.file.ring(LOOK_EVERY), records.len());
        let first = match self.counted.as_deref() {
            Some((base, next)) => base.wrapping_add(next.fetch_add(count as u64, Relaxed).into()),
            None => u128::from_le_bytes(random()),
        };
        let mut buffer = Vec::with_capacity(size + count * envelope::OVERHEAD);
        let sealed: Vec<_> = (records.zip(0..))
            .map(|(one, row)| (one.time, ring.seal(one, first.wrapping_add(row), &mut buffer)))
            .collect();
        let buffer = Bytes::from(buffer);
        sealed.into_iter().map(move |(time, sealed)| Ok(Record { time, ..sealed?.record(&buffer) }))
    }

    /// Decrypts messages into one buffer, which the results share.
    fn unseal<'a>(
        &self,
        stored: impl Iterator<Item = RecordRef<'a>>,
        size: usize,
    ) -> impl Iterator<Item = Result<Record>> {
        let (mut ring, mut looked) = (self.file.ring(LOOK_EVERY), false);
        let (mut buffer, mut used) = (vec![0; size], 0);
        let mut open = |envelope| {
            let mut opened = ring.open(envelope, &mut buffer[used..]);
            if !looked && opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied) {
                (ring, looked) = (self.file.ring(Duration::ZERO), true);
                opened = ring.open(envelope, &mut buffer[used..]);
            }
            let start = used;
            used += opened?;
            Ok::<_, Error>(start..used)
        };
        let opened: Vec<_> = stored.map(|one| (envelope::find(&one).map(&mut open), one)).collect();
        let buffer = Bytes::from(buffer);
        opened.into_iter().map(move |(content, stored)| match content {
            Some(at) => Ok(self.with_outside(envelope::unpack(&buffer.slice(at?))?, stored)),
            None if self.allow_plaintext => Ok(stored.into()),
            None => Err(Error::new(
                ErrorKind::Data,
                "it is not encrypted with a key file, and plaintext is not allowed \
                 (--allow-plaintext, allow_plaintext)",
            )),
        })
    }

    /// Adds what may come from outside the envelope: the time, and why it is a dead letter.
    fn with_outside(&self, mut record: Record, stored: RecordRef<'_>) -> Record {
        for (name, value) in stored.headers {
            if name.starts_with(DEAD_LETTER) {
                let copy = Bytes::copy_from_slice;
                record.headers.push(Header { name: copy(name), value: value.map(copy) });
            } else if !envelope::is_carrier(name) && !self.file.warned.swap(true, Relaxed) {
                tracing::warn!(
                    "headers that were added to messages after they were encrypted are left out, \
                     since nothing vouches for them"
                );
            }
        }
        Record { time: stored.time, ..record }
    }
}

impl Watched {
    /// The keys as the file had them at most `age` ago.
    fn ring(&self, age: Duration) -> Arc<Ring> {
        let mut loaded = self.loaded.lock();
        if loaded.looked.elapsed() >= age {
            loaded.looked = Instant::now();
            if let Some(now) = stamp(&self.path)
                && loaded.stamp.replace(now) != Some(now)
            {
                match load(&self.path) {
                    Ok((_, secrets)) => {
                        loaded.ring = Arc::new(Ring::new(&secrets));
                        loaded.revision += 1;
                    }
                    Err(error) => tracing::warn!("{}; its earlier keys stay", error.message()),
                }
            }
        }
        loaded.ring.clone()
    }
}

#[async_trait]
impl Codec for KeyFile {
    async fn encode(&self, record: Record) -> Result<Record> {
        let view = record.view();
        self.seal([view.clone()].into_iter(), view.size()).next().expect("each has a result")
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        let view = record.view();
        self.unseal([view.clone()].into_iter(), view.size()).next().expect("each has a result")
    }

    fn encode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        stream::iter(self.seal(batch.iter(), batch.size_of(0..batch.len()))).boxed()
    }

    fn decode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        stream::iter(self.unseal(batch.iter(), batch.size_of(0..batch.len()))).boxed()
    }

    fn overhead(&self) -> usize {
        envelope::OVERHEAD
    }

    fn revision(&self) -> u64 {
        self.file.ring(LOOK_EVERY);
        self.file.loaded.lock().revision
    }

    async fn for_writer(
        &self,
        _: &Stream,
        options: &WriterOptions,
    ) -> Result<Option<Arc<dyn Codec>>> {
        self.file.ring(Duration::ZERO);
        let Some(producer) = &options.producer else { return Ok(None) };
        let base = *sha256(&[producer.as_bytes()]).first_chunk().expect("it has 32 bytes");
        let counted = Arc::new((u128::from_le_bytes(base), AtomicU64::new(options.first_sequence)));
        Ok(Some(Arc::new(Self { counted: Some(counted), ..self.clone() })))
    }
}

impl fmt::Debug for KeyFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyFile({})", self.file.path.display())
    }
}
