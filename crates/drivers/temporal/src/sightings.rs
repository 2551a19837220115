//! What a writer has seen of its publisher's items, in the stream or in the history.

use std::collections::BTreeMap;

use ackline_core::{Bytes, ErrorKind, Place, RecordRef, Result};

use crate::{
    client::{Client, PUBLISH},
    item::{Decoder, digest, fingerprint},
    lineage::handed_over,
    page::{Item, Published},
    wire::Event,
};

/// Each event may hold a batch of 2 MiB, and a reply at most 64 MiB.
const EVENTS_PER_PAGE: i32 = 64;

pub struct Sightings {
    pub publisher: String,
    /// The sequence after the highest seen.
    pub end: Option<u64>,
    seen: BTreeMap<u64, Sighting>,
    fingerprint: u64,
    decoder: Decoder,
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub writer: u64,
    pub digest: u64,
    /// Unknown if it was truncated before it was read.
    pub place: Option<Place>,
}

impl Sightings {
    pub fn new(publisher: String) -> Self {
        let (fingerprint, decoder) = (fingerprint(&publisher), Decoder::default());
        Self { publisher, end: None, seen: BTreeMap::new(), fingerprint, decoder }
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn get(&self, sequence: u64) -> Option<Sighting> {
        self.seen.get(&sequence).copied()
    }

    pub fn forget_before(&mut self, sequence: u64) {
        self.seen = self.seen.split_off(&sequence);
    }

    pub fn note(&mut self, item: &Item, place: Option<Place>) -> Result<()> {
        let (record, stamp) = self.decoder.read(item, false)?;
        let Some(stamp) = stamp.filter(|stamp| stamp.publisher == self.fingerprint) else {
            return Ok(());
        };
        let digest = digest(&RecordRef { time: record.time.filter(|_| stamp.timed), ..record });
        self.seen.entry(stamp.sequence).or_insert(Sighting { writer: stamp.writer, digest, place });
        self.end = self.end.max(Some(stamp.sequence.saturating_add(1)));
        Ok(())
    }

    /// Finds truncated items from `sequence` on in the history of `run` and of those before it, by
    /// doing with its signals what the workflow did.
    pub async fn recall(&mut self, client: &Client, run: &str, sequence: u64) -> Result<()> {
        let mut run = run.to_owned();
        // Noted only at the end, since after half a search the rest would pass for never stored.
        let mut found = Self::new(self.publisher.clone());
        loop {
            match found.replay(client, &run).await {
                // A batch's number is one above its first message, so that one is stored.
                Ok(Some((previous, last)))
                    if found.seen.keys().next().is_none_or(|at| *at > sequence) =>
                {
                    found.end = found.end.max(Some(last));
                    run = previous;
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => break,
            }
        }
        for (sequence, sighting) in found.seen.split_off(&sequence) {
            self.seen.entry(sequence).or_insert(sighting);
        }
        self.end = self.end.max(found.end);
        Ok(())
    }

    /// Gives the run before, and the number of the last batch, if that run knew this publisher.
    async fn replay(&mut self, client: &Client, run: &str) -> Result<Option<(String, u64)>> {
        let (mut before, mut last, mut unhandled) = (None, None, Vec::new());
        let mut token = Bytes::new();
        loop {
            let page = client.history(run, EVENTS_PER_PAGE, token).await?;
            for event in page.history.events {
                if let Some(started) = event.started {
                    let state = handed_over(&started).unwrap_or_default();
                    last = state["publishers"][&self.publisher]["sequence"].as_u64();
                    before = Some(started.previous_run).filter(|run| !run.is_empty()).zip(last);
                } else if let Some(signal) = event.signaled.filter(|signal| signal.name == PUBLISH)
                {
                    let json = signal.input.list.first().and_then(|payload| payload.json());
                    unhandled.extend(json.and_then(|json| Published::parse(json, &self.publisher)));
                } else if event.kind == Event::WORKFLOW_TASK_COMPLETED {
                    for batch in unhandled.drain(..) {
                        if Some(batch.sequence) > last {
                            last = Some(batch.sequence);
                            batch.items.iter().try_for_each(|item| self.note(item, None))?;
                        }
                    }
                }
            }
            token = page.page_token;
            if token.is_empty() {
                return Ok(before);
            }
        }
    }
}
