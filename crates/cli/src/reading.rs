//! What printing, `--exec` and `pipe` share: a reader with its cursor file, its stop and its summary.

use std::{path::Path, time::Duration};

use ackline::{Error, History, Message, Model, Reader, ReaderOptions, ReaderStats, Start, Stream};
use ackline_formats::Origin;
use tokio_util::sync::CancellationToken;

use crate::{
    Failure, Outcome, Session,
    console::{Progress, counted},
    cursor_file::CursorFile,
};

/// What a crash can make a cursor file's reader repeat.
const CURSOR_INTERVAL: Duration = Duration::from_millis(200);

pub struct Reading<'a> {
    pub reader: Reader,
    cursor_file: Option<CursorFile>,
    session: &'a Session,
}

impl<'a> Reading<'a> {
    pub async fn open(
        stream: &Stream,
        mut options: ReaderOptions,
        cursor_file: Option<&Path>,
        session: &'a Session,
    ) -> Result<Self, Failure> {
        if cursor_file.is_some() && stream.capabilities().model == Model::Queue {
            let error = Error::unsupported("a queue has no cursors").on(stream.name());
            return Err(error
                .remedy("Leave out --cursor-file. What is acked does not come again")
                .into());
        }
        let mut cursor_file = cursor_file.map(<CursorFile>::open).transpose()?;
        if let Some(cursor) = cursor_file.as_ref().and_then(CursorFile::stored) {
            options.start = Start::After(cursor.clone());
        }
        let reader = session.signals.unless_stopped(stream.reader(options)).await??;
        if let Some(path) = reader.history_path()
            && reader.options().record.as_ref().is_some_and(|given| given.is_dir())
        {
            session.console.note(format!("recording in {}", path.display()));
        }
        // Stored before any work, so that a rerun starts at the same place and a bad path is found.
        if let (Some(file), Some(start)) = (&mut cursor_file, reader.checkpoint()) {
            file.store(start).await?;
        }
        Ok(Self { reader, cursor_file, session })
    }

    pub async fn replay(
        (history, first_step): &(History, u64),
        stream: &Stream,
        options: ReaderOptions,
        session: &'a Session,
    ) -> Result<Self, Failure> {
        let opening = history.replay(stream, *first_step, options);
        let reader = session.signals.unless_stopped(opening).await??;
        Ok(Self { reader, cursor_file: None, session })
    }

    /// Whether only a signal or a limit ends it.
    pub fn is_endless(&self) -> bool {
        self.reader.options().follow || self.reader.stream().capabilities().model == Model::Queue
    }

    /// Runs `work`, which acks what it has dealt with, and then closes the reader. A signal stops the
    /// reader, at which `work` must finish up and return.
    ///
    /// `verb` labels a progress bar. `summary` says what was done, whether or not all went well.
    pub async fn drive(
        self,
        verb: Option<&'static str>,
        work: impl Future<Output = Outcome>,
        summary: impl FnOnce(&ReaderStats) -> Option<String>,
    ) -> Outcome {
        let endless = self.is_endless();
        let Self { reader, cursor_file, session } = self;
        let watched = reader.clone();
        let bar = verb.map(|verb| {
            session.console.progress(verb, move || {
                let ReaderStats { acked, delivered, skipped, remaining, .. } = watched.stats();
                let share = remaining.map(|left| (acked + skipped, delivered + skipped + left));
                Progress { messages: acked, share }
            })
        });

        let done = CancellationToken::new();
        let work = async {
            let _done = done.drop_guard_ref();
            let worked = work.await;
            let closed = reader.close().await;
            worked.and(closed.map_err(Failure::at_work))
        };
        let stop = done.run_until_cancelled(async {
            session.signals.stopped().await;
            reader.stop();
            tokio::time::sleep(Duration::from_millis(500)).await;
            session.console.note("finishing what is in hand. A second signal leaves it unacked");
        });
        let (worked, kept, _) = tokio::join!(work, keep_cursor(&reader, cursor_file, &done), stop);
        drop(bar);

        let stats = reader.stats();
        if stats.skipped > 0 {
            let skipped = counted(stats.skipped, "message");
            session.console.note(format!("skipped {skipped} that the filter did not match"));
        }
        if stats.stale_acks > 0 {
            let late = counted(stats.stale_acks, "message");
            session.console.note(format!(
                "{late} had passed to another reader before the ack, and will come again"
            ));
        }
        let ReaderOptions { group, start, rewind, limit, .. } = reader.options();
        let looks_back = !matches!(start, Start::Beginning | Start::Latest);
        if group.is_some() && rewind.is_none() && looks_back && stats.delivered + stats.skipped == 0
        {
            session.console.note(
                "a start point applies only to a new group. `ackline seek` moves one that exists",
            );
        }
        let complete = endless || *limit == Some(stats.acked);
        let outcome = match worked.and(kept.map_err(Failure::at_work)) {
            Ok(()) if session.signals.is_stopping() && !complete => {
                Err(session.signals.interruption())
            }
            other => other,
        };
        match (outcome, summary(&stats)) {
            (Err(failure), Some(summary)) => Err(failure.with_tally(summary)),
            (outcome, summary) => {
                summary.into_iter().for_each(|summary| session.console.note(summary));
                outcome
            }
        }
    }
}

/// Stores the acked prefix now and then, and once more when the work is done.
async fn keep_cursor(
    reader: &Reader,
    file: Option<CursorFile>,
    done: &CancellationToken,
) -> ackline::Result<()> {
    let Some(mut file) = file else { return Ok(()) };
    loop {
        let last = done.run_until_cancelled(tokio::time::sleep(CURSOR_INTERVAL)).await.is_none();
        if let Some(cursor) = reader.checkpoint() {
            // What the cursor passes must be safe in the history first.
            if reader.history_path().is_some() && !last {
                reader.flush().await.inspect_err(|_| reader.stop())?;
            }
            file.store(cursor).await.inspect_err(|_| reader.stop())?;
        }
        if last {
            return Ok(());
        }
    }
}

/// `topics` are those of the message's stream.
pub fn origin<'a>(message: &Message, topics: &'a [String]) -> Origin<'a> {
    let mark = message.mark();
    let topic =
        mark.filter(|_| topics.len() > 1).and_then(|mark| topics.get(mark.shard.topic as usize));
    Origin {
        topic: topic.map(String::as_str),
        shard: mark.map(|mark| mark.shard.number),
        offset: mark.map(|mark| mark.position.offset - 1),
        attempt: Some(message.attempt()),
        fairness_key: message.fairness_key(),
        replayed: message.consumed_before(),
    }
}

/// The end of a summary, if there were dead letters.
pub fn set_aside(stats: &ReaderStats, dead_letter: Option<&Stream>) -> String {
    match (stats.dead_letters, dead_letter) {
        (count @ 1.., Some(stream)) => format!(", and set {count} aside in {}", stream.name()),
        _ => String::new(),
    }
}

/// Names the flag for an error at which a dead-letter stream would have let the work go on.
pub fn stopped_at_message(error: Error, dead_letter: Option<&Stream>) -> Failure {
    if dead_letter.is_some()
        || !(error.is_about_the_message() || error.kind() == ackline::ErrorKind::Handler)
    {
        return error.into();
    }
    let limit = if error.message().contains("the message limit") {
        " (--max-message raises the limit)"
    } else {
        ""
    };
    Failure::at_work(error.remedy(format!(
        "It is not acked. Mend the cause{limit} and run this again, or set such messages aside with --dead-letter STREAM"
    )))
}
