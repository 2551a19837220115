//! The codec of one writer, which makes keys and serves them while it lives.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline::{Batch, Bytes, Codec, Error, ErrorKind, Record, RecordRef, Result, async_trait};
use futures_util::{FutureExt, StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;

use super::{
    Node,
    envelope::{self, Envelope, Index, Part},
    now, on_disk,
    server::{Desk, Handed},
    site::Site,
};
use crate::secret::{Secret, random};

/// How long after one reader's request those of others are waited for.
const QUIET: Duration = Duration::from_millis(500);

struct Key {
    index: Index,
    secret: Secret,
    /// Unix seconds.
    until: f64,
    used: AtomicBool,
    warned: AtomicBool,
}

pub struct Encrypter {
    node: Arc<Node>,
    root: String,
    serve_for: Duration,
    /// The one in use is last.
    keys: tokio::sync::Mutex<Vec<Arc<Key>>>,
    desk: Mutex<Option<Desk>>,
}

impl Encrypter {
    pub async fn open(site: Site, root: String, serve_for: Duration) -> Result<Self> {
        let node = site.node.clone();
        on_disk(move || node.prepare()).await?;
        let desk = Mutex::new(Some(Desk::open(&site, &root).await?));
        let this = Self { node: site.node, root, serve_for, keys: Default::default(), desk };
        this.key().await?;
        Ok(this)
    }

    async fn key(&self) -> Result<Arc<Key>> {
        let mut keys = self.keys.lock().await;
        if let Some(key) = keys.last().filter(|key| now() < key.until) {
            return Ok(key.clone());
        }
        let (node, root) = (self.node.clone(), self.root.clone());
        let (index, secret) = on_disk(move || node.mint(&root)).await?;
        let until = now() + self.node.key_life;
        let (used, warned) = Default::default();
        let key = Arc::new(Key { index, secret, until, used, warned });
        keys.push(key.clone());
        Ok(key)
    }
}

impl Key {
    /// Encrypts messages into one buffer, which the results share.
    fn seal<'a>(
        &self,
        records: impl ExactSizeIterator<Item = RecordRef<'a>>,
        size: usize,
    ) -> Vec<Result<Record>> {
        self.used.store(true, Relaxed);
        // A counter from zero would repeat a nonce once a seed is restored from a backup.
        let first = u128::from_le_bytes(random());
        let mut buffer = Vec::with_capacity(size + records.len() * 2 * envelope::OVERHEAD);
        let mut seal = |salt: [u8; 16], part, plain| {
            let start = buffer.len();
            Envelope::seal((&self.index, &self.secret), &salt, part, plain, &mut buffer);
            start..buffer.len()
        };
        let sealed: Vec<_> = (records.zip(0..))
            .map(|(one, row)| {
                let salt = first.wrapping_add(row).to_le_bytes();
                let key = |key| seal(envelope::salt_of_key(&self.secret, key), Part::Key, key);
                (one.key.map(key), one.value.map(|value| seal(salt, Part::Value, value)), one)
            })
            .collect();
        let buffer = Bytes::from(buffer);
        let record = |(key, value, plain): (Option<_>, Option<_>, RecordRef<'_>)| {
            if key.is_none() && value.is_none() {
                let text = "KafkaCrypto cannot encrypt a message with neither a key nor a value";
                return Err(Error::new(ErrorKind::Rejected, text));
            }
            if !plain.headers.is_empty() && !self.warned.swap(true, Relaxed) {
                tracing::warn!(
                    "KafkaCrypto does not encrypt headers, so these are stored as they are"
                );
            }
            let shared = |at: std::ops::Range<usize>| buffer.slice(at);
            let rest = Record::from(RecordRef { key: None, value: None, ..plain });
            Ok(Record { key: key.map(shared), value: value.map(shared), ..rest })
        };
        sealed.into_iter().map(record).collect()
    }
}

#[async_trait]
impl Codec for Encrypter {
    async fn encode(&self, record: Record) -> Result<Record> {
        let key = self.key().await?;
        key.seal([record.view()].into_iter(), record.view().size()).remove(0)
    }

    async fn decode(&self, _: Record) -> Result<Record> {
        Err(Error::usage("a writer's codec does not decrypt"))
    }

    fn encode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        let sealed = self.key().map(|key| match key {
            Ok(key) => stream::iter(key.seal(batch.iter(), batch.size_of(0..batch.len()))),
            Err(error) => stream::iter(vec![Err(error); batch.len()]),
        });
        sealed.flatten_stream().boxed()
    }

    fn overhead(&self) -> usize {
        2 * envelope::OVERHEAD
    }

    async fn writer_closed(&self) {
        let Some(mut desk) = self.desk.lock().take() else { return };
        let mut used = self.keys.lock().await.clone();
        used.retain(|key| key.used.load(Relaxed));
        let (node, root) = (self.node.path().display(), &self.root);
        if used.is_empty() {
            return;
        }
        if self.node.vault.is_served(root) {
            return tracing::info!("`ackline keys serve` goes on serving the keys of `{root}`");
        }
        let fetched = |handed: &Handed| used.iter().all(|key| handed.indexes.contains(&key.index));
        let linger = async {
            if !fetched(&desk.handed.borrow()) && desk.handed.wait_for(fetched).await.is_ok() {
                while let Ok(Ok(())) = tokio::time::timeout(QUIET, desk.handed.changed()).await {}
            }
        };
        _ = tokio::time::timeout(self.serve_for, linger).await;
        let remedy = format!("`ackline keys serve` with the node {node}");
        if fetched(&desk.handed.borrow()) {
            tracing::info!("a reader has fetched the keys of `{root}`; any other needs {remedy}");
        } else {
            tracing::warn!(
                "the keys of `{root}` still need serving: no reader has fetched them, and none can \
                 until you run {remedy}"
            );
        }
    }
}
