//! Sending a file or a tree.

mod ledger;
mod options;
mod tree;
mod upload;
mod version;
mod watch;

use std::{
    collections::{BTreeMap, HashMap},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ackline::{Error, ErrorKind, OnFailure, Result, Stream, Writer, WriterOptions};
use tokio::time::{Instant, sleep_until, timeout};

pub use self::options::{Omission, SendOptions, SendReport};
use self::{
    ledger::{Ledger, Sent},
    tree::{Found, Stamp, Tree},
    upload::{Flights, Job},
    version::Upset,
    watch::Watch,
};
use crate::{Chunk, Control, blocking, chunk::join, dir::Dir, journal, path};

const CHUNK_SIZE: usize = 512 << 10;
/// Room for a chunk's other fields and for its key, with a path of usual length.
const BESIDE_THE_DATA: usize = Chunk::FRAMING + 2048;
/// How long a stop waits for the chunks that are on their way.
const GRACE: Duration = Duration::from_secs(5);
/// How many skipped files are logged as information, and not only for debugging.
const SKIPS_SHOWN: usize = 100;

/// Sends a file, or the files below a folder, and returns once all is confirmed or it is stopped.
///
/// What an earlier run confirmed is not sent again. A file that cannot be sent is in the report and
/// holds up no other. Cancelling it is as safe as a kill: the next run repeats a few chunks.
pub async fn send(
    source: &Path,
    stream: &Stream,
    options: SendOptions,
    control: &Control,
) -> Result<SendReport> {
    let control = control.child();
    let _threads_end = control.stop.clone().drop_guard();
    let opening = control.stop.run_until_cancelled(Sender::open(source, stream, options, &control));
    let Some(mut sender) = opening.await.transpose()? else {
        let (path, reason) = (source.display().to_string(), STOPPED.to_owned());
        return Ok(SendReport { unsent: vec![Omission { path, reason }], ..SendReport::default() });
    };
    let outcome = sender.run().await;
    let saved = sender.ledger.save().await;
    if !matches!(outcome, Ok(Ending::Confirmed)) {
        sender.writer.stop();
    }
    // Every result that matters has been collected, and sends that hang are given up.
    match outcome {
        Ok(Ending::Confirmed) => _ = sender.writer.close().await,
        _ => _ = timeout(Duration::from_secs(1), sender.writer.close()).await,
    }
    outcome.and(saved).map(|()| sender.finish())
}

const STOPPED: &str = "the sender was stopped first";

enum Ending {
    Confirmed,
    GivenUp,
}

/// A file that is to be sent.
struct Todo {
    stamp: Stamp,
    /// When it will have been unchanged for long enough.
    due: Instant,
}

struct Sender {
    tree: Arc<Tree>,
    options: SendOptions,
    settle: Duration,
    patience: Duration,
    writer: Writer,
    ledger: Ledger,
    control: Control,
    watch: Option<Watch>,
    flights: Flights,
    todo: BTreeMap<String, Todo>,
    /// Files to look at once more, since they may have changed behind the part being read.
    just_sent: Vec<PathBuf>,
    /// When each file was first found to have changed under a single run.
    restless: HashMap<String, Instant>,
    /// Versions that the back end will not take.
    refusals: HashMap<String, Stamp>,
    /// The reasons, by path.
    skipped: BTreeMap<String, String>,
    unsent: BTreeMap<String, String>,
    report: SendReport,
}

impl Sender {
    async fn open(
        source: &Path,
        stream: &Stream,
        mut options: SendOptions,
        control: &Control,
    ) -> Result<Self> {
        options.prefix = path::prefix(&options.prefix)?;
        options.watch |= options.poll.is_some();
        if options.chunk_size == Some(0) || options.poll.is_some_and(|every| every.is_zero()) {
            return Err(Error::usage("the chunk size and the time between polls cannot be zero"));
        }
        let (source, given) = (source.to_owned(), options.clone());
        let mut tree = blocking(move || Tree::new(&source, &given)).await?;
        let state = options.state_dir.clone().map_or_else(journal::state_dir, Ok)?;
        let [settle, patience] = if options.watch { [3, 24 * 3600] } else { [1, 60] };
        let settle = options.settle.unwrap_or(Duration::from_secs(settle));
        let patience = options.timeout.unwrap_or(Duration::from_secs(patience));

        let writer = stream
            .writer(WriterOptions {
                buffer: 16 << 20,
                timeout: patience,
                on_failure: OnFailure::PassRefused,
                ..WriterOptions::default()
            })
            .await?;
        let chunk_size = chunk_size(&writer, options.chunk_size)?;
        let identity = stream.identity().await?;
        let (given, address) = (options.clone(), stream.name().to_owned());
        let (tree, ledger, watch) = blocking(move || -> Result<_> {
            let state = Dir::create(&state)?.path;
            let (root, name) = (tree.root.as_os_str(), tree.single.as_deref().unwrap_or_default());
            let parts =
                [root.as_bytes(), name.as_bytes(), identity.as_bytes(), given.prefix.as_bytes()];
            let folder = state.join(journal::name_of(&parts));
            let ledger = Ledger::open(&folder, given.again)?;
            let own = [journal::data_dir(), address.strip_prefix("file://").map(PathBuf::from)];
            let own = own.into_iter().filter_map(|folder| folder?.canonicalize().ok());
            tree.own = own.chain([state, folder]).collect();
            // Before the first scan, so that no change falls between the two.
            let watch = given.watch.then(|| Watch::start(&tree, given.poll));
            Ok((Arc::new(tree), ledger, watch))
        })
        .await?;
        Ok(Self {
            tree,
            options,
            settle,
            patience,
            writer,
            ledger,
            control: control.clone(),
            watch,
            flights: Flights::default(),
            todo: BTreeMap::new(),
            just_sent: Vec::new(),
            restless: HashMap::new(),
            refusals: HashMap::new(),
            skipped: BTreeMap::new(),
            unsent: BTreeMap::new(),
            report: SendReport { chunk_size, ..SendReport::default() },
        })
    }

    async fn run(&mut self) -> Result<Ending> {
        let stop = self.control.stop.clone();
        self.scan(vec![self.tree.root.clone()], true).await?;
        self.ledger.note_listing();
        self.ledger.save().await?;
        while !stop.is_cancelled() && (self.watch.is_some() || !self.todo.is_empty()) {
            let left = self.todo.values().map(|todo| todo.stamp.size).sum();
            self.control.count(|progress| progress.bytes_left = Some(left));
            let jobs = self.settled();
            if jobs.is_empty() {
                stop.run_until_cancelled(self.wait()).await;
            } else {
                let mut round = std::pin::pin!(self.round(jobs));
                tokio::select! {
                    done = &mut round => done?,
                    () = stop.cancelled() => match timeout(GRACE, round).await {
                        Ok(done) => done?,
                        Err(_) => return Ok(Ending::GivenUp),
                    },
                }
            }
            let mut places = std::mem::take(&mut self.just_sent);
            places.extend(self.watch.iter_mut().flat_map(Watch::take));
            self.scan(places, false).await?;
        }
        Ok(Ending::Confirmed)
    }

    fn settled(&self) -> Vec<Job> {
        let now = Instant::now();
        let job = |(path, todo): (&String, &Todo)| Job {
            path: path.clone(),
            sent_path: join(&self.options.prefix, path),
            stamp: todo.stamp,
            before: self.ledger.get(path),
        };
        self.todo.iter().filter(|(_, todo)| todo.due <= now).map(job).collect()
    }

    async fn wait(&self) {
        let due = self.todo.values().map(|todo| todo.due).min();
        // Files that settle within a moment of each other share a round.
        let due = due.map_or(after(Duration::MAX), |due| due + self.settle.min(GRACE) / 20);
        match &self.watch {
            Some(watch) => _ = tokio::time::timeout_at(due, watch.wait()).await,
            None => sleep_until(due).await,
        }
    }

    async fn scan(&mut self, places: Vec<PathBuf>, first: bool) -> Result<()> {
        let tree = self.tree.clone();
        let everything = places.contains(&tree.root);
        let found = blocking(move || {
            let mut found = Vec::new();
            places.iter().try_for_each(|place| tree.scan(place, &mut found)).map(|()| found)
        });
        let found = found.await?;
        // What a scan of everything does not name again is mended or gone.
        let mut stale = if everything { self.unsent.clone() } else { BTreeMap::new() };
        for found in found {
            match found {
                Found::File(path, stamp) => {
                    stale.remove(&path);
                    self.observe(path, stamp, first);
                }
                Found::Unsent(Omission { path, reason }) => {
                    stale.remove(&path);
                    self.fail(&path, reason);
                }
                // A watcher sees every new folder while it is empty.
                Found::Skipped(skip) if !first && skip.reason.ends_with("empty folder") => {}
                Found::Skipped(skip) if self.skipped.contains_key(&skip.path) => {}
                Found::Skipped(skip) => {
                    match self.skipped.len() {
                        ..SKIPS_SHOWN => tracing::info!("skipped {skip}"),
                        _ => tracing::debug!("skipped {skip}"),
                    }
                    self.skipped.insert(skip.path, skip.reason);
                }
            }
        }
        self.unsent.retain(|path, _| !stale.contains_key(path));
        Ok(())
    }

    fn observe(&mut self, path: String, stamp: Stamp, first: bool) {
        if self.options.skip_existing && !self.ledger.listed {
            self.ledger.put(&path, Sent::existing(stamp));
        }
        if self.ledger.get(&path).is_some_and(|sent| sent.covers(stamp)) {
            self.report.unchanged += u64::from(first);
            self.todo.remove(&path);
            self.unsent.remove(&path);
        } else if let Err(why) = path::clean(&join(&self.options.prefix, &path)) {
            self.fail(&path, format!("a receiver would refuse its path, as {why}"));
        } else if first {
            // A watcher trusts only its own clock, since a share's may be behind.
            let age = if self.options.watch { Duration::ZERO } else { stamp.age() };
            self.todo.insert(path, Todo { stamp, due: after(self.settle.saturating_sub(age)) });
        } else if self.todo.get(&path).is_none_or(|todo| todo.stamp != stamp)
            && !self.refused(&path, stamp)
        {
            self.wait_again(&path, stamp);
        }
    }

    fn wait_again(&mut self, path: &str, stamp: Stamp) {
        if !self.options.watch {
            let since = self.restless.entry(path.to_owned()).or_insert_with(Instant::now);
            if since.elapsed() > self.patience {
                let reason = format!("it was still changing after {:?}", self.patience);
                return self.fail(path, reason);
            }
        }
        let due = after(self.settle.max(Duration::from_millis(20)));
        self.todo.insert(path.to_owned(), Todo { stamp, due });
    }

    fn upset(&mut self, path: &str, upset: Upset) {
        match upset {
            Upset::Changed(stamp) => {
                tracing::debug!("{path:?} has changed, and is sent once it has settled");
                self.wait_again(path, stamp);
            }
            Upset::Gone if self.options.watch => _ = self.todo.remove(path),
            Upset::Gone => self.fail(path, "it was removed before it was sent".into()),
            // A watcher tries it again whenever it next comes across it.
            Upset::Unreadable(cause) => self.fail(path, format!("it cannot be read: {cause}")),
            Upset::Stopped => {}
        }
    }

    fn record(&mut self, path: &str, sent: Sent) {
        self.ledger.put(path, sent);
        if sent.done {
            tracing::debug!("sent {path:?}");
            self.just_sent.push(self.tree.locate(path));
            self.todo.remove(path);
            self.unsent.remove(path);
        }
    }

    fn fail(&mut self, path: &str, reason: String) {
        self.todo.remove(path);
        if self.unsent.get(path) != Some(&reason) {
            // A single run's report comes soon enough.
            if self.options.watch {
                tracing::warn!("cannot send {path:?}: {reason}");
            }
            self.unsent.insert(path.to_owned(), reason);
        }
    }

    fn refuse(&mut self, path: &str, stamp: Stamp, reason: String) {
        if self.refusals.insert(path.to_owned(), stamp) != Some(stamp) {
            self.fail(path, reason);
        }
    }

    fn refused(&self, path: &str, stamp: Stamp) -> bool {
        self.refusals.get(path) == Some(&stamp)
    }

    fn finish(mut self) -> SendReport {
        for path in self.todo.into_keys() {
            self.unsent.entry(path).or_insert_with(|| STOPPED.into());
        }
        let list = |reasons: BTreeMap<_, _>| {
            reasons.into_iter().map(|(path, reason)| Omission { path, reason }).collect()
        };
        let crate::Progress { files, chunks, bytes, .. } = self.control.progress();
        let (skipped, unsent) = (list(self.skipped), list(self.unsent));
        SendReport { files, chunks, bytes, skipped, unsent, ..self.report }
    }
}

fn chunk_size(writer: &Writer, given: Option<usize>) -> Result<usize> {
    let wanted = given.unwrap_or(CHUNK_SIZE);
    let beside = if given.is_some() { Chunk::FRAMING } else { BESIDE_THE_DATA };
    let most = writer.largest_value(b"_chunk", wanted.saturating_add(beside));
    let most = most.saturating_sub(beside);
    match (given, most.checked_ilog2()) {
        _ if most >= wanted => Ok(wanted),
        (None, Some(power)) => Ok(1 << power),
        _ => {
            let text =
                format!("a chunk of {wanted} bytes is too large: a message has room for {most}");
            Err(Error::new(ErrorKind::TooLarge, text).on(writer.name()).remedy(
                "Leave the chunk size to ackline, lower it, or raise the back end's message limit",
            ))
        }
    }
}

/// An instant that far ahead, or as good as never.
fn after(wait: Duration) -> Instant {
    Instant::now() + wait.min(Duration::from_secs(1 << 30))
}
