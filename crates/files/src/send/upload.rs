//! One round: files that have settled are hashed, sent and confirmed.
//!
//! A round ends only when all of it is confirmed, so two versions of a path are never on their way
//! together, which OpenMSIStream's downloader could not tell apart.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use ackline::{Batch, BatchBuilder, PendingBatch, Result};
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    Sender,
    ledger::Sent,
    tree::{Stamp, Tree},
    version::{BLOCK, ROWS, Upset, Version},
};
use crate::{Control, blocking};

/// What a crash can make a sender repeat.
const SAVE_EVERY: Duration = Duration::from_millis(200);

pub struct Job {
    /// The path in the tree, and the one that is sent.
    pub path: String,
    pub sent_path: String,
    pub stamp: Stamp,
    pub before: Option<Sent>,
}

/// Consecutive chunks of one file in a batch.
struct Part {
    path: String,
    rows: usize,
    bytes: u64,
    /// The file's state once they are confirmed.
    then: Sent,
}

impl Part {
    fn new(path: &str, version: &Version, start: Sent, chunks: Range<u64>) -> Self {
        Self {
            path: path.to_owned(),
            rows: (chunks.end - chunks.start) as usize,
            bytes: version.bytes_in(chunks.end) - version.bytes_in(chunks.start),
            then: start.after(chunks.end, version),
        }
    }
}

/// Batches that are not confirmed yet, oldest first.
#[derive(Default)]
pub struct Flights {
    batches: VecDeque<(PendingBatch, Vec<Part>)>,
    saved: Option<Instant>,
}

enum Read {
    Upset(Upset),
    /// Only its stamp is new.
    Same(Sent),
    /// Its one chunk is in the group's batch.
    Small(Part),
    Large(Box<Version>, Sent),
}

fn read(tree: &Tree, jobs: Vec<Job>, size: usize, control: &Control) -> (Batch, Vec<(Job, Read)>) {
    let mut batch = BatchBuilder::default();
    let mut read = |job: &Job| {
        let place = tree.locate(&job.path);
        let version = Version::read(&place, job.sent_path.clone(), job.stamp, size, control)?;
        let start = Sent::start(&version, size, job.before);
        Ok(match version.chunks() {
            _ if start.done => Read::Same(start),
            1 => Read::Small(Part::new(
                &job.path,
                &version,
                start,
                version.encode(0, 0, &mut batch)?,
            )),
            _ => Read::Large(Box::new(version), start),
        })
    };
    let reads: Vec<_> = jobs.iter().map(|job| read(job).unwrap_or_else(Read::Upset)).collect();
    (batch.finish(), jobs.into_iter().zip(reads).collect())
}

/// Small files share a task and a batch, and each large one is alone.
fn groups(jobs: Vec<Job>, chunk_size: usize) -> Vec<Vec<Job>> {
    let (mut groups, mut room) = (Vec::<Vec<Job>>::new(), 0);
    for job in jobs {
        let small = job.stamp.size <= chunk_size as u64;
        let size = if small { job.stamp.size } else { u64::MAX };
        match groups.last_mut().filter(|group| size < room && group.len() < ROWS) {
            Some(group) => group.push(job),
            None => {
                groups.push(vec![job]);
                room = BLOCK as u64;
            }
        }
        room = room.saturating_sub(size);
    }
    groups
}

impl Sender {
    pub(super) async fn round(&mut self, jobs: Vec<Job>) -> Result<()> {
        let (tree, size, control) =
            (self.tree.clone(), self.report.chunk_size, self.control.clone());
        // The next file is hashed while this one is sent.
        let start = move |group| {
            let (tree, control) = (tree.clone(), control.clone());
            blocking(move || read(&tree, group, size, &control))
        };
        let mut groups = stream::iter(groups(jobs, size)).map(start).buffered(2).boxed();
        while !self.control.is_stopped() {
            let (batch, reads) = tokio::select! {
                biased;
                () = self.flights.landed() => {
                    self.collect().await?;
                    continue;
                }
                group = groups.next() => match group {
                    Some(group) => group,
                    None => break,
                },
            };
            let mut parts = Vec::new();
            for (job, read) in reads {
                match read {
                    Read::Upset(upset) => self.upset(&job.path, upset),
                    Read::Same(sent) => {
                        self.report.unchanged += 1;
                        self.pass(sent.stamp.size);
                        self.record(&job.path, sent);
                    }
                    Read::Small(part) => {
                        warn_of_the_change(&job);
                        parts.push(part);
                    }
                    Read::Large(version, start) => self.upload(&job, version.into(), start).await?,
                }
            }
            self.submit(batch, parts).await?;
        }
        self.land_all().await
    }

    async fn upload(&mut self, job: &Job, version: Arc<Version>, start: Sent) -> Result<()> {
        let done = start.confirmed;
        if done == 0 {
            warn_of_the_change(job);
        } else {
            tracing::info!("{:?}: going on after chunk {done} of {}", job.path, version.chunks());
            self.pass(version.bytes_in(done));
        }
        let encode = {
            let version = version.clone();
            move |number| {
                let version = version.clone();
                blocking(move || {
                    let bytes = version.block_size() + version.block_size() / 64;
                    let mut batch = BatchBuilder::with_capacity(2, bytes);
                    version.encode(number, done, &mut batch).map(|chunks| (batch.finish(), chunks))
                })
            }
        };
        let mut blocks = stream::iter(version.blocks_after(done)).map(encode).buffered(3).boxed();
        while let Some(block) = blocks.next().await {
            match block {
                Ok((batch, chunks))
                    if !self.refused(&job.path, job.stamp) && !self.control.is_stopped() =>
                {
                    self.submit(batch, vec![Part::new(&job.path, &version, start, chunks)]).await?;
                }
                Ok(_) => break,
                Err(upset) => {
                    self.upset(&job.path, upset);
                    break;
                }
            }
        }
        Ok(())
    }

    async fn submit(&mut self, batch: Batch, parts: Vec<Part>) -> Result<()> {
        if !parts.is_empty() {
            match self.writer.submit_batch(batch).await {
                Ok(pending) => self.flights.batches.push_back((pending, parts)),
                // The failure that stopped the writer says more than this one.
                Err(error) => return self.land_all().await.and(Err(error)),
            }
        }
        self.collect().await
    }

    async fn land_all(&mut self) -> Result<()> {
        while !self.flights.batches.is_empty() {
            self.flights.landed().await;
            self.collect().await?;
        }
        self.ledger.save().await
    }

    /// Records the results that have come.
    async fn collect(&mut self) -> Result<()> {
        while let Some((pending, parts)) = self.flights.batches.pop_front_if(|it| it.0.is_done()) {
            let (receipts, mut row) = (pending.receipts().await, 0);
            for Part { path, rows, bytes, then } in parts {
                let failure = (row..row + rows).find_map(|row| receipts.get(row)?.error().cloned());
                row += rows;
                match failure {
                    Some(error) if error.is_about_the_message() => {
                        self.refuse(&path, then.stamp, error.to_string());
                    }
                    Some(error) => {
                        // What was confirmed behind a failure leaves a hole, so it does not count.
                        self.flights.batches.clear();
                        return Err(error.context(format_args!("{path:?} is not sent")));
                    }
                    None if self.refused(&path, then.stamp) => {}
                    None => {
                        self.pass(bytes);
                        self.control.count(|progress| {
                            progress.chunks += rows as u64;
                            progress.bytes += bytes;
                            progress.files += u64::from(then.done);
                        });
                        self.record(&path, then);
                    }
                }
            }
        }
        if self.flights.saved.is_none_or(|at| at.elapsed() >= SAVE_EVERY) {
            self.ledger.save().await?;
            self.flights.saved = Some(Instant::now());
        }
        Ok(())
    }

    /// Takes bytes off those that are left.
    fn pass(&self, bytes: u64) {
        self.control.count(|progress| {
            progress.bytes_left = progress.bytes_left.map(|left| left.saturating_sub(bytes));
        });
    }
}

impl Flights {
    /// Waits for the results of the oldest batch, and for ever if there is none.
    async fn landed(&self) {
        match self.batches.front() {
            Some((pending, _)) => pending.done().await,
            None => std::future::pending().await,
        }
    }
}

fn warn_of_the_change(Job { path, stamp, before, .. }: &Job) {
    let Some(old) = before.filter(Sent::was_sent).map(|before| before.stamp) else { return };
    if stamp.modified < old.modified {
        tracing::warn!(
            "{path:?} has an earlier time than the version that was sent before, so a receiver \
             that has that one keeps it. Touch the file to replace it"
        );
    } else if stamp.size < old.size {
        tracing::warn!(
            "{path:?} has shrunk since it was sent. OpenMSIStream's downloader, if one reads this \
             stream, will leave the old end on it"
        );
    }
}
