//! One reader's time: messages go to the store, and are acked after its commits.

use std::{collections::HashSet, time::Duration};

use ackline::{Message, MessageBatch, Model, Reader, Record, Result, Time, Unmatched};
use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::{
    Receiver, aside,
    assembly::Key,
    inspect::{Parcel, Verdict, inspect, parcels},
    turn::{self, Hold, Search, Turn},
};
use crate::blocking;

/// A commit comes when nothing has arrived for the first, or at the latest after the second.
const PAUSE: Duration = Duration::from_millis(25);
const COMMIT_EVERY: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_millis(100);
const TEND_EVERY: Duration = Duration::from_secs(30);
/// How long a file gets no chunk before the others are searched for.
const STALLED: Duration = Duration::from_secs(3);
/// Given back at once, a skipped chunk would come straight back.
const RELEASE_AFTER: Duration = Duration::from_secs(60);

pub enum Ending {
    Done,
    /// It left the group to another member.
    Left,
    /// The reader ended while another member had some of the shards.
    Early,
}

/// A kept message's name, its content, the verdict, and the codec's revision before the attempt.
type Retried = (String, Record, Verdict, u64);

/// Work beside the reading, if there is any.
type Side<T> = Option<BoxStream<'static, Result<T>>>;

/// The next item of some work, which is `None` at its end and never comes if there is no work.
async fn next<T>(side: &mut Side<T>) -> Result<Option<T>> {
    let Some(items) = side else { return std::future::pending().await };
    let item = items.next().await;
    side.take_if(|_| item.is_none());
    item.transpose()
}

impl Receiver {
    pub(super) async fn read(&mut self, reader: &Reader) -> Result<Ending> {
        let (stop, filter) = (self.control.stop.clone(), self.options.path_regex.clone());
        let mut main = Some(parcels(reader.clone(), move |value| {
            inspect(value, filter.as_ref(), |_, _| true)
        }));
        let kept = self.on_disk(|store| aside::names(&store.aside)).await?;
        let mut retries = self.retry(reader, kept);
        let (mut search, mut searching) = (Search::default(), None);
        let (mut hold, mut in_hand, mut took) = (Hold::default(), None, false);
        let (mut ticks, mut tend_at, mut look) =
            (interval(TICK), Instant::now() + TEND_EVERY, true);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        if self.options.group.is_none() {
            self.cursor = reader.checkpoint();
            self.note_change();
        }
        loop {
            let turn = hold.judge(reader);
            match (turn, self.options.group.clone()) {
                (Turn::Leave, _) => return Ok(Ending::Left),
                (Turn::Take, Some(group)) if !hold.is_checked => {
                    self.commit().await?;
                    if turn::is_ahead(&self.stream, &group, self.stored_cursor()).await? {
                        self.store.lock().note_reading(&self.reading, |it| it.has_gaps = true);
                        (search, searching) = (Search::default(), None);
                    }
                    hold.is_checked = true;
                }
                _ => {}
            }
            if turn == Turn::Take
                && let Some(parcel) = in_hand.take()
            {
                self.accept(reader, parcel).await?;
                took = true;
            }
            in_hand.take_if(|(batch, _): &mut Parcel| !batch.iter().any(|it| it.is_held()));
            self.start_handlers().await?;
            if std::mem::take(&mut look) || main.is_none() {
                retries = retries.or_else(|| self.retry(reader, self.worth_a_retry(reader)));
                if searching.is_none() {
                    let stalled = if main.is_none() { Duration::ZERO } else { STALLED };
                    searching = search.start(&self.stream, self.stalled(stalled)).await?;
                }
            }
            let is_quiet = main.is_none() && retries.is_none() && searching.is_none();
            if is_quiet && self.unsaved.is_none() && self.handlers.is_idle() {
                let is_early =
                    took && self.options.group.is_some() && reader.stats().remaining > Some(0);
                return Ok(if is_early { Ending::Early } else { Ending::Done });
            }
            let commit_at =
                self.unsaved.map(|(first, last)| match is_quiet && self.handlers.is_idle() {
                    true => last,
                    false => (first + COMMIT_EVERY).min(last + PAUSE),
                });
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(Ending::Done),
                () = sleep_until(commit_at.unwrap_or(tend_at)), if commit_at.is_some() => self.commit().await?,
                _ = ticks.tick() => {
                    look = true;
                    if Instant::now() >= tend_at {
                        tend_at = Instant::now() + TEND_EVERY;
                        self.store.lock().tend();
                        self.commit().await?;
                    }
                }
                Some(handled) = self.handlers.next() => {
                    let (path, how) = handled?;
                    self.store.lock().handled(path, how);
                    self.note_change();
                }
                retried = next(&mut retries) => if let Some((name, record, verdict, revision)) = retried? {
                    self.on_disk(move |store| store.retake(name, record.view(), verdict, revision)).await?;
                    self.note_change();
                },
                parcel = next(&mut main), if turn != Turn::Wait && in_hand.is_none() => in_hand = parcel?,
                found = next(&mut searching) => if let Some((batch, verdicts)) = found? {
                    batch.ack();
                    self.take(batch, verdicts, |verdict| matches!(verdict, Verdict::Chunk(_))).await?;
                },
            }
        }
    }

    async fn accept(&mut self, reader: &Reader, (batch, verdicts): Parcel) -> Result<()> {
        let is_queue = self.stream.capabilities().model == Model::Queue;
        if is_queue && self.options.unmatched == Some(Unmatched::Release) {
            let skipped =
                batch.iter().zip(&verdicts).filter(|(_, it)| matches!(it, Verdict::Skipped));
            skipped.for_each(|(message, _)| message.nack_after(RELEASE_AFTER));
        }
        let (count, bytes) =
            (batch.len() as u64, batch.records().parts().values.data().len() as u64);
        self.take(batch.clone(), verdicts, |_| true).await?;
        // One from before a rebalance counts messages that went to another member.
        self.cursor = batch.cursor().filter(|it| !it.is_partial()).or(self.cursor.take());
        self.acks.push(batch.into_ack());
        let stats = reader.stats();
        self.control.count(|progress| {
            progress.messages_read += count;
            progress.bytes_read += bytes;
            let ahead = stats.delivered.saturating_sub(progress.messages_read);
            let each = progress.bytes_read / progress.messages_read;
            progress.bytes_left = stats.remaining.map(|left| (left + ahead).saturating_mul(each));
        });
        Ok(())
    }

    async fn take(
        &mut self,
        batch: MessageBatch,
        verdicts: Vec<Verdict>,
        only: fn(&Verdict) -> bool,
    ) -> Result<()> {
        self.on_disk(move |store| {
            let take = |(message, verdict): (Message, _)| {
                store.take(message.record(), verdict, || message.place())
            };
            batch.iter().zip(verdicts).filter(|(_, verdict)| only(verdict)).try_for_each(take)
        })
        .await?;
        self.note_change();
        Ok(())
    }

    async fn start_handlers(&mut self) -> Result<()> {
        while self.handlers.has_room()
            && !self.control.is_stopped()
            && !self.store.lock().due.is_empty()
        {
            match self.on_disk(|store| Ok(store.next_due())).await? {
                Some(file) => self.handlers.start(file),
                None => self.note_change(),
            }
        }
        Ok(())
    }

    /// The unfinished versions that have had no chunk for this long, if another folder may have some.
    fn stalled(&self, quiet: Duration) -> HashSet<Key> {
        let store = self.store.lock();
        if !store.state.readings.get(&self.reading).is_some_and(|it| it.has_gaps) {
            return HashSet::new();
        }
        let before =
            if quiet.is_zero() { i64::MAX } else { Time::now().nanos() - quiet.as_nanos() as i64 };
        let stalled = store.state.unfinished().filter(|(_, it)| it.touched <= before);
        stalled.map(|(key, _)| key.clone()).collect()
    }

    fn worth_a_retry(&self, reader: &Reader) -> Vec<String> {
        let (store, revision) = (self.store.lock(), Some(reader.codec_revision()));
        let untried = store.undecrypted.iter().filter(|(_, tried)| **tried != revision);
        untried.map(|(name, _)| name.clone()).collect()
    }

    /// Tries kept messages again. A key may have come, or the settings may have changed.
    fn retry(&self, reader: &Reader, names: Vec<String>) -> Side<Retried> {
        let (reader, filter) = (reader.clone(), self.options.path_regex.clone());
        let dir = self.store.lock().aside.clone();
        let retry = move |name: String| {
            let (reader, filter, dir) = (reader.clone(), filter.clone(), dir.clone());
            async move {
                let (revision, file) = (reader.codec_revision(), name.clone());
                let decoded = match blocking(move || aside::read(&dir, &file)).await? {
                    Some(stored) => {
                        reader.decode(stored).await.map_err(|error| Verdict::of_undecoded(&error))
                    }
                    None => Err(Verdict::Skipped),
                };
                let judge = move || match decoded {
                    Ok(record) => {
                        let verdict =
                            inspect(record.value.as_deref(), filter.as_ref(), |_, _| true);
                        Ok((name, record, verdict, revision))
                    }
                    Err(verdict) => Ok((name, Record::default(), verdict, revision)),
                };
                blocking(judge).await
            }
        };
        (!names.is_empty()).then(|| stream::iter(names).map(retry).buffered(4).boxed())
    }
}
