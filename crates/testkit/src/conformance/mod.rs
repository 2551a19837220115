//! The trials that every driver must pass, through the engine and against a real server.
//!
//! A driver's capabilities choose what a trial expects: a declared ability must work, and an
//! undeclared one must be refused. Implement [`Subject`], and call [`conformance!`](crate::conformance!).

pub mod delivery;
pub mod positions;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use ackline::{Capabilities, Model, Reader, ReaderOptions, Start, Stream, async_trait};
use parking_lot::Mutex;

/// A back end under test.
#[async_trait]
pub trait Subject: Sync {
    /// Makes a new, empty stream. A log should have several shards if it can.
    async fn create(&self) -> Ends;

    /// A readable address at which there is no stream.
    fn missing(&self) -> Stream;

    /// Whether messages with the same key come back in order.
    fn keeps_order(&self) -> bool {
        true
    }

    /// A size of value that is over the back end's limit.
    fn oversize(&self) -> usize {
        11_000_000
    }
}

/// The two ends of one stream. They differ where a topic feeds a queue.
pub struct Ends {
    /// Where to write.
    pub writing: Stream,
    /// Where to read.
    pub reading: Stream,
}

impl From<Stream> for Ends {
    fn from(stream: Stream) -> Self {
        Self { writing: stream.clone(), reading: stream }
    }
}

/// A new stream, with one consumer whose acks last from one reader to the next.
struct Trial {
    writing: Stream,
    reading: Stream,
    /// It is a log with no groups, so a reader's checkpoint keeps its place.
    by_cursor: bool,
    last: Mutex<Option<Reader>>,
}

impl Trial {
    async fn new(subject: &impl Subject) -> Self {
        let Ends { writing, reading } = subject.create().await;
        let Capabilities { model, groups, .. } = reading.capabilities();
        Self { writing, reading, by_cursor: model == Model::Log && !groups, last: Mutex::default() }
    }

    fn is_log(&self) -> bool {
        self.reading.capabilities().model == Model::Log
    }

    /// The settings of a reader whose acks are stored.
    fn acking(&self) -> ReaderOptions {
        if self.is_log() && !self.by_cursor {
            return group(&self.reading);
        }
        let checkpoint = self.last.lock().as_ref().and_then(Reader::checkpoint);
        ReaderOptions {
            start: checkpoint.map_or(Start::Beginning, Start::After),
            ..Default::default()
        }
    }

    /// Opens a reader with such settings.
    async fn reader(&self, options: ReaderOptions) -> Reader {
        let reader = self.reading.reader(options).await.unwrap();
        *self.last.lock() = self.by_cursor.then(|| reader.clone());
        reader
    }

    /// Such a reader, which waits for `count` messages and then ends.
    async fn reader_of(&self, count: u64) -> Reader {
        let options = ReaderOptions { limit: Some(count), follow: true, ..self.acking() };
        self.reader(options).await
    }

    /// The numbers that such a reader still gets.
    async fn rest(&self) -> Vec<u64> {
        let idle = (!self.is_log()).then_some(Duration::from_secs(1));
        crate::numbered::drain(self.reader(ReaderOptions { idle, ..self.acking() }).await).await
    }
}

/// A group of this stream's own, since a broker's groups may span its streams.
fn group(stream: &Stream) -> ReaderOptions {
    ReaderOptions::group(group_name(stream))
}

fn group_name(stream: &Stream) -> String {
    format!("g{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(stream.name()))
}

/// Runs one trial on a runtime of its own, and fails it if it hangs.
pub fn run(trial: impl Future<Output = ()>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_all().build().unwrap();
    let bounded = async { tokio::time::timeout(Duration::from_secs(180), trial).await };
    runtime.block_on(bounded).expect("the trial hangs");
}

/// Declares a test for each trial. The expression gives the [`Subject`], and may await.
#[macro_export]
macro_rules! conformance {
    ($subject:expr) => {
        $crate::conformance!(@trials $subject, delivery:
            every_kind_of_message_comes_back_identical
            concurrent_writers_lose_nothing_and_keep_each_keys_order
            close_sends_what_was_submitted
            an_oversize_message_fails_alike_alone_and_in_a_batch
            a_follower_gets_what_is_written_after_it_opened
            what_is_not_acked_comes_again
            a_nacked_message_comes_again_with_its_attempt_counted
            a_message_that_keeps_failing_becomes_a_dead_letter
            a_filter_skips_and_counts
            two_readers_share_the_work_and_miss_nothing
            a_missing_stream_is_an_error
            a_producer_id_dedupes_or_is_refused
        );
        $crate::conformance!(@trials $subject, positions:
            reading_ends_at_the_head_as_it_stood
            cursors_resume_after_their_message
            a_foreign_cursor_is_an_error
            start_points_choose_the_first_message
            a_start_point_applies_only_to_a_new_group
            a_peek_changes_nothing
            a_rewind_replays_and_keeps_the_commit
            info_shows_lag_and_seek_moves_it
            a_shared_group_works_or_is_refused
            seek_and_trim_are_refused_unless_declared
        );
    };
    (@trials $subject:expr, $module:ident: $($trial:ident)*) => {$(
        #[test]
        fn $trial() {
            $crate::conformance::run(async {
                let subject = $subject;
                $crate::conformance::$module::$trial(&subject).await;
            });
        }
    )*};
}
