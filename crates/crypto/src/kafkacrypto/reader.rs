//! The codec of one reader, which waits for the keys that it lacks.

use std::{collections::HashSet, time::Duration};

use ackline::{Batch, Bytes, Codec, Error, ErrorKind, Record, RecordRef, Result, async_trait};
use futures_util::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    asker::Asker,
    envelope::{Envelope, Part},
    site::Site,
};
use crate::Encryption;

/// After this much of a wait it says what it waits for.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Decrypter {
    /// One for each root of the reader's topics. An envelope does not say which is its own.
    askers: Vec<Asker>,
    arrivals: watch::Sender<u64>,
    allow_plaintext: bool,
    waits: [Duration; 2],
    /// The count of arrivals at the last wait that was in vain.
    let_down: Mutex<Option<u64>>,
}

impl Decrypter {
    pub fn new(site: &Site, roots: Vec<String>, settings: &Encryption) -> Self {
        let arrivals = watch::Sender::new(0);
        let asker = |root| Asker::new(site.clone(), root, arrivals.clone());
        Self {
            askers: roots.into_iter().map(asker).collect(),
            arrivals,
            allow_plaintext: settings.allow_plaintext,
            waits: [settings.key_wait, settings.later_key_wait.min(settings.key_wait)],
            let_down: Mutex::new(None),
        }
    }

    async fn open(&self, stored: RecordRef<'_>) -> Result<Record> {
        if stored.key.is_none() && stored.value.is_none() && !self.allow_plaintext {
            return Err(plaintext("it"));
        }
        // What can never be decrypted is refused before any wait.
        let parse = |bytes, name| match Envelope::parse(bytes) {
            Some(envelope) => Ok(Ok(envelope)),
            None if self.allow_plaintext => Ok(Err(bytes)),
            None => Err(plaintext(name)),
        };
        let value = stored.value.map(|value| parse(value, "its value")).transpose()?;
        let key = stored.key.map(|key| parse(key, "its key")).transpose()?;
        let mut record = Record::from(RecordRef { key: None, value: None, ..stored });
        for (found, part, opened) in
            [(key, Part::Key, &mut record.key), (value, Part::Value, &mut record.value)]
        {
            *opened = match found {
                Some(Ok(envelope)) => Some(self.open_part(envelope, part).await?.into()),
                Some(Err(plain)) => Some(Bytes::copy_from_slice(plain)),
                None => None,
            };
        }
        Ok(record)
    }

    /// The plaintext, or else the roots whose secret of this index is missing.
    fn attempt(&self, envelope: Envelope<'_>, part: Part) -> Result<Vec<u8>, Vec<&Asker>> {
        let mut lacking = Vec::new();
        for asker in &self.askers {
            match asker.secret(envelope.index).map(|secret| envelope.open(&secret, part)) {
                Some(Some(plain)) => return Ok(plain),
                Some(None) => {}
                None => lacking.push(asker),
            }
        }
        Err(lacking)
    }

    async fn open_part(&self, envelope: Envelope<'_>, part: Part) -> Result<Vec<u8>> {
        if let Ok(plain) = self.attempt(envelope, part) {
            return Ok(plain);
        }
        let (index, mut arrivals, mut told) = (envelope.index, self.arrivals.subscribe(), false);
        loop {
            let count = *arrivals.borrow_and_update();
            let lacking = match self.attempt(envelope, part) {
                Ok(plain) => {
                    self.askers.iter().for_each(|asker| asker.forget(index));
                    return Ok(plain);
                }
                Err(lacking) if lacking.is_empty() => {
                    let text = "it was altered after it was encrypted";
                    return Err(Error::new(ErrorKind::Data, text));
                }
                Err(lacking) => lacking,
            };
            let since = lacking.iter().filter_map(|asker| asker.want(index)).max();
            let wait = self.waits[usize::from(*self.let_down.lock() == Some(count))];
            let left = since.map_or(Duration::ZERO, |since| wait.saturating_sub(since.elapsed()));
            if left.is_zero() {
                *self.let_down.lock() = Some(count);
                return Err(missing(index, &lacking));
            }
            let pause = Instant::now() + left.min(PATIENCE);
            if tokio::time::timeout_at(pause, arrivals.changed()).await.is_err()
                && left > PATIENCE
                && !std::mem::replace(&mut told, true)
            {
                tracing::warn!("still waiting: {}", missing(index, &lacking).message());
            }
        }
    }
}

fn plaintext(what: &str) -> Error {
    let text = format!(
        "{what} is not encrypted with KafkaCrypto, and plaintext is not allowed (--allow-plaintext, \
         allow_plaintext)"
    );
    Error::new(ErrorKind::Data, text)
}

fn missing(index: &[u8], lacking: &[&Asker]) -> Error {
    let roots: Vec<_> = lacking.iter().map(|asker| asker.root()).collect();
    let cause = lacking.iter().find_map(|asker| asker.trouble()).unwrap_or_else(|| {
        "its writer or `ackline keys serve` must be running, and must trust this node".into()
    });
    let name = hex::encode(&index[index.len().saturating_sub(8)..]);
    let text = format!("key {name} of `{}` has not come: {cause}", roots.join("` or `"));
    Error::new(ErrorKind::Denied, text)
}

#[async_trait]
impl Codec for Decrypter {
    async fn encode(&self, _: Record) -> Result<Record> {
        Err(Error::usage("a reader's codec does not encrypt"))
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        self.open(record.view()).await
    }

    fn decode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        // All that the batch lacks is asked for at once, so that the waits run side by side.
        let (mut seen, mut last) = (HashSet::new(), &[][..]);
        for stored in batch.iter() {
            if let Some(Envelope { index, .. }) = stored.value.and_then(Envelope::parse)
                && std::mem::replace(&mut last, index) != index
                && seen.len() < 100
                && seen.insert(index)
                && self.askers.iter().all(|asker| asker.secret(index).is_none())
            {
                self.askers.iter().for_each(|asker| _ = asker.want(index));
            }
        }
        stream::iter(0..batch.len()).then(|row| self.open(batch.get(row))).boxed()
    }

    fn revision(&self) -> u64 {
        *self.arrivals.borrow()
    }
}
