//! Receiving files into a folder.

mod aside;
mod assembly;
mod handle;
mod inspect;
mod options;
mod place;
mod ranges;
mod session;
mod state;
mod store;
mod target;
mod turn;

use std::{path::Path, sync::Arc};

use ackline::{Ack, Cursor, Error, ErrorKind, Model, Reader, ReaderOptions, Result, Start, Stream};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::options::{
    Processing, ReceiveOptions, ReceiveReport, SetAside, Unfinished, WholeFile,
};
use self::{handle::Handlers, session::Ending, store::Store};
use crate::{Control, blocking, journal, path};

const PREFETCH: usize = 16 << 20;

/// Puts the files of a stream together in a folder, and returns at the end or once it is stopped.
///
/// A file appears only whole and verified, and a chunk is acked only once it is on the disk. What
/// is wrong with one message or one file is in the report, and holds up no other. Cancelling it is
/// as safe as a kill: it aborts the handlers, and the next run goes on from what was stored.
pub async fn receive(
    stream: &Stream,
    folder: &Path,
    options: ReceiveOptions,
    control: &Control,
) -> Result<ReceiveReport> {
    let control = control.child();
    let is_queue = stream.capabilities().model == Model::Queue;
    check(stream, &options).map_err(|error| error.on(stream.name()))?;
    let folder = folder.join(path::prefix(&options.prefix)?);
    let opening = async {
        let queue = if is_queue { turn::claim_queue(stream).await? } else { None };
        let handlers = Handlers::open(options.processing.clone(), control.clone()).await?;
        let (given, control) = (options.clone(), control.clone());
        let store =
            blocking(move || Store::open(&folder, &given, given.follow || is_queue, control));
        Ok::<_, Error>((queue, handlers, store.await?))
    };
    let Some((_queue, handlers, store)) =
        control.stop.run_until_cancelled(opening).await.transpose()?
    else {
        return Ok(ReceiveReport::default());
    };
    // A group has one place, whatever its receivers skip. Alone, another pattern reads all again.
    let pattern = options.path_regex.as_ref().map(|pattern| pattern.as_str());
    let parts = [
        stream.name(),
        options.group.as_deref().unwrap_or_default(),
        pattern.filter(|_| options.group.is_none()).unwrap_or_default(),
    ];
    let mut receiver = Receiver {
        stream: stream.clone(),
        reading: journal::name_of(&parts.map(str::as_bytes)),
        options,
        control,
        store: Arc::new(Mutex::new(store)),
        broken: false,
        handlers,
        acks: Vec::new(),
        cursor: None,
        unsaved: None,
    };
    let outcome = receiver.run().await;
    let ended = receiver.wind_up().await;
    outcome.and(ended).map(|()| receiver.store.lock().finish())
}

fn check(stream: &Stream, options: &ReceiveOptions) -> Result<()> {
    let results = options.processing.as_ref().and_then(|processing| processing.results.as_ref());
    let is_queue = stream.capabilities().model == Model::Queue;
    if results.is_some_and(|results| results.name() == stream.name()) {
        Err(Error::usage("results cannot go to the stream that the files come from"))
    } else if is_queue && options.group.is_some() {
        Err(Error::unsupported("a queue has no groups").remedy("Leave the group out"))
    } else if is_queue && options.path_regex.is_some() && options.unmatched.is_none() {
        Err(Error::usage("a pattern on a queue would delete the files that it skips")
            .remedy("Set unmatched to `ack` to remove them, or to `release` to leave them"))
    } else {
        Ok(())
    }
}

struct Receiver {
    stream: Stream,
    options: ReceiveOptions,
    control: Control,
    /// Its lock is never waited for, since each call on it is awaited before the next.
    store: Arc<Mutex<Store>>,
    /// A call on the store has failed, so nothing more may be recorded or acked.
    broken: bool,
    /// The name of the folder's place in this stream.
    reading: String,
    handlers: Handlers,
    /// What the next commit makes safe: messages, and the place after them.
    acks: Vec<Ack>,
    cursor: Option<Cursor>,
    /// When the first and the last change since the last commit were made.
    unsaved: Option<(Instant, Instant)>,
}

impl Receiver {
    async fn run(&mut self) -> Result<()> {
        let (stop, mut left) = (self.control.stop.clone(), false);
        while let Some(reader) = stop.run_until_cancelled(self.join(left)).await.transpose()? {
            let ending = self.read(&reader).await;
            let stored = self.commit().await;
            let closed = reader.close().await;
            match ending.and_then(|ending| stored.and(closed).map(|()| ending))? {
                Ending::Done => break,
                Ending::Left => left = true,
                Ending::Early => left = false,
            }
        }
        Ok(())
    }

    async fn join(&self, left: bool) -> Result<Reader> {
        let ReceiveOptions { group, start, follow, idle, .. } = self.options.clone();
        let options = ReaderOptions {
            group: group.clone(),
            start: start.clone().unwrap_or_default(),
            follow,
            idle,
            prefetch: PREFETCH,
            ..ReaderOptions::default()
        };
        if let Some(group) = &group {
            // That outlasts a member that was killed, which Kafka keeps for 10 s.
            let patience = (!follow).then(|| self.stream.connect_timeout().saturating_mul(2));
            turn::stand_by(&self.stream, group, patience, left).await?;
        }
        let Some(cursor) = self.stored_cursor().filter(|_| group.is_none() && start.is_none())
        else {
            return self.stream.reader(options).await;
        };
        let resumed = ReaderOptions { start: Start::After(cursor), ..options.clone() };
        match self.stream.reader(resumed).await {
            Err(error) if error.kind() == ErrorKind::Cursor => {
                tracing::warn!(
                    "{}: reading it from the beginning, as {}",
                    self.stream.name(),
                    error.message()
                );
                self.stream.reader(options).await
            }
            opened => opened,
        }
    }

    fn stored_cursor(&self) -> Option<Cursor> {
        self.store.lock().reading(&self.reading).cursor?.parse().ok()
    }

    async fn on_disk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        blocking(move || work(&mut store.lock())).await.inspect_err(|_| self.broken = true)
    }

    fn note_change(&mut self) {
        let now = Instant::now();
        self.unsaved = Some((self.unsaved.map_or(now, |(first, _)| first), now));
    }

    async fn commit(&mut self) -> Result<()> {
        if self.broken {
            return Ok(());
        }
        if let Some(cursor) = self.cursor.take() {
            self.store
                .lock()
                .note_reading(&self.reading, |it| it.cursor = Some(cursor.to_string()));
        }
        self.on_disk(Store::commit).await?;
        self.acks.drain(..).for_each(|ack| ack.ack());
        self.unsaved = None;
        Ok(())
    }

    /// Lets the handlers that are running finish, and records what they did.
    async fn wind_up(&mut self) -> Result<()> {
        self.control.stop();
        let mut outcome = Ok(());
        while let Some(handled) = self.handlers.next().await {
            outcome = outcome.and(handled.map(|(path, how)| self.store.lock().handled(path, how)));
        }
        let stored = self.commit().await;
        outcome.and(stored).and(self.handlers.close().await)
    }
}
