//! Recording what a reader hands over, and handing over the same again.
//!
//! ```
//! use ackline::{History, ReaderOptions, Stream, WriterOptions};
//!
//! # #[tokio::main] async fn main() -> ackline::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let stream = Stream::new(&format!("file://{}/orders", folder.path().display()))?;
//! # stream.writer(WriterOptions::default()).await?.send("one").await?;
//! # let (path, copy) = (folder.path().join("run"), folder.path().join("copy"));
//! let reader = stream.reader(ReaderOptions { record: Some(path.clone()), ..Default::default() }).await?;
//! let seen = reader.next().await?.unwrap();
//! reader.close().await?;
//!
//! History::open(path).await?.export(&stream, &copy).await?;
//!
//! let history = History::open(copy).await?; // on another machine
//! let replay = history.replay(&history.offline(), 1, ReaderOptions::default()).await?;
//! assert_eq!(replay.next().await?.unwrap().record(), seen.record());
//! # Ok(()) }
//! ```

mod export;
mod fetch;
mod file;
mod play;
mod range;
mod recorder;
mod step;

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use ackline_core::{
    Capabilities, Driver, Error, ErrorKind, Mark, Model, Position, Result, Shard, on_disk,
};
use futures_util::{StreamExt, stream};

pub use self::{fetch::Fetcher, play::Reset, step::Step};
use self::{file::Entries, play::Player};
pub(crate) use self::{
    file::{Header, Link},
    play::{Played, Recorded},
    range::{Stored, copy_positions},
    recorder::{Handover, Recorder, Taking, Tape},
};
use crate::{Reader, ReaderOptions, Start, Stream, codec};

/// A file that a reader has [recorded](ReaderOptions::record), or an [export](Self::export) of one.
///
/// It is a list of *steps*, numbered from 1. A step is what one read handed over: a message or a
/// batch. Cloning is cheap.
#[derive(Clone)]
pub struct History(Arc<Index>);

/// What one pass over the entries tells.
struct Index {
    path: PathBuf,
    /// Before the first entry.
    entries: Entries,
    steps: u64,
    messages: u64,
    unsure: Option<u64>,
    /// Why the pass ended early.
    damage: Option<Error>,
    /// The first message in each shard.
    firsts: Vec<Mark>,
    /// The entries that are more of the step before them.
    joined: HashSet<u64>,
    /// The deliveries at which a runner's handler failed, and was called again.
    retried: HashSet<(Shard, u64, u32)>,
}

impl Index {
    fn read(path: PathBuf) -> Result<Self> {
        let cannot_open = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => Error::new(ErrorKind::NotFound, "there is no such file"),
            _ => Error::io("open it", &cause),
        };
        // Opening a pipe would wait, and a history is read more than once.
        if !path.metadata().map_err(cannot_open)?.is_file() {
            return Err(Error::usage("it is not a regular file").remedy("Name one history"));
        }
        let entries = Entries::new(File::open(&path).map_err(cannot_open)?)?;
        let (mut pass, mut firsts) = (entries.clone(), BTreeMap::new());
        let (mut steps, mut messages, mut damage) = (0, 0_u64, None);
        let (mut joined, mut retried) = (HashSet::new(), HashSet::new());
        while let Some(item) = pass.next().and_then(|item| item.map_err(|e| damage = Some(e)).ok())
        {
            let (entry, first) = (&item.entry, item.entry.range.offset(0));
            (steps, messages) = (item.last_step(), messages.saturating_add(item.rows()));
            firsts.entry(entry.range.shard).or_insert(Position::at(first));
            match (entry.link, entry.retries.checked_sub(1)) {
                (Link::Joined, _) => _ = joined.insert(entry.index),
                (Link::Retry, Some(before)) => {
                    retried.insert(item.key(first, before, &entries.header));
                }
                _ => {}
            }
        }
        let firsts = firsts.into_iter().map(|(shard, position)| Mark { shard, position }).collect();
        let unsure = pass.unsure.filter(|_| damage.is_none());
        Ok(Self { path, entries, steps, messages, unsure, damage, firsts, joined, retried })
    }
}

impl History {
    /// Reads the list of steps, and connects to nothing. Damage past the header is not an error
    /// yet, so that the steps before it can still be replayed.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, shown) = (path.as_ref().to_owned(), path.as_ref().display().to_string());
        let index = on_disk(|| Index::read(path)).await.map_err(|error| error.context(shown))?;
        Ok(Self(Arc::new(index)))
    }

    fn header(&self) -> &Header {
        &self.0.entries.header
    }

    fn blame(&self, error: Error) -> Error {
        error.context(self.0.path.display()).on(self.name())
    }

    /// The address that was read, without options or secrets.
    pub fn name(&self) -> &str {
        &self.header().name
    }

    /// The number of steps.
    pub fn steps(&self) -> u64 {
        self.0.steps
    }

    /// The number of messages in them, redeliveries included.
    pub fn messages(&self) -> u64 {
        self.0.messages
    }

    /// Whether it holds the messages themselves, as an export and a queue's history do.
    pub fn has_bodies(&self) -> bool {
        self.header().exported || self.header().queue
    }

    /// `None` if the reader was closed. If it was killed or is still running, how many of the last
    /// steps it may not have come to, which is none unless it took over 10,000 steps a second.
    pub fn unsure(&self) -> Option<u64> {
        self.0.unsure
    }

    /// The address from which to fetch the messages when the user has named none, or `None` if no
    /// stream is needed. `with_options` says whether the user has given back-end options.
    ///
    /// The file may be anybody's. So it can lead to an embedded stream, of which only what matches
    /// its digests is used, or to a Kafka broker that is told nothing. Where credentials could be
    /// sent, from options or from the environment, the user must name the address.
    pub fn address(&self, with_options: bool) -> Result<Option<String>> {
        let name = self.name();
        let plain = |text: &str, more: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c) || more.contains(c))
        };
        let kafka = name.strip_prefix("kafka://").is_some_and(|rest| plain(rest, ":,/[]"));
        if self.has_bodies() || (self.steps() == 0 && !plain(name, "")) {
            Ok(None)
        } else if name.starts_with("file:///") {
            // A query would be read as options, which can name files and variables.
            Ok(Some(name.replace('%', "%25").replace('?', "%3F")))
        } else if plain(name, "") || (kafka && !with_options) {
            Ok(Some(name.to_owned()))
        } else {
            let text = "the history holds no bodies, and credentials go only to a stream that you \
                        name yourself";
            Err(self.blame(Error::usage(text)).remedy(
                "If you trust this address, give it as the stream (--stream). Or use a file that \
                 `ackline history export` has made",
            ))
        }
    }

    /// A stream of the recorded name that reaches nothing, for a history that
    /// [has bodies](Self::has_bodies). It can be given a [codec](Stream::with_codec).
    pub fn offline(&self) -> Stream {
        offline(self.header())
    }

    fn require_step(&self, step: u64) -> Result<()> {
        match &self.0.damage {
            _ if (1..=self.steps()).contains(&step) => Ok(()),
            Some(damage) if step > 0 => Err(self.blame(damage.clone())),
            _ => {
                let text = format!("there is no step {step}: it has {}, from 1", self.steps());
                Err(self.blame(Error::usage(text)))
            }
        }
    }

    /// Opens a reader that hands over the steps again, from `first_step` on, each once it is
    /// verified. The messages come from the file if it has them, and else from `stream`, whose codec
    /// decodes them in either case.
    ///
    /// No read goes past the end of a step. Acks are stored nowhere, and a nack brings nothing back:
    /// the redeliveries are those that were recorded. Of `options`, a codec, a filter, a limit and
    /// the prefetch apply.
    pub async fn replay(
        &self,
        stream: &Stream,
        first_step: u64,
        mut options: ReaderOptions,
    ) -> Result<Reader> {
        let ReaderOptions { group, start, follow, end, record, reset, .. } = &options;
        if group.is_some()
            || *start != Start::Beginning
            || *follow
            || end.is_some()
            || record.is_some()
            || reset.is_some()
        {
            return Err(Error::usage(
                "a replay has no group, start point or end, and cannot follow, record or be reset",
            ));
        }
        if options.prefetch == 0 {
            return Err(Error::usage("the prefetch cannot be zero"));
        }
        if first_step != 1 {
            self.require_step(first_step)?;
        }
        let mut player = Player::new(self, stream, first_step..u64::MAX);
        // A stream that is out of reach is refused here, before anything is set up for its messages.
        let first = player.next().await?.map(|(_, played)| Ok(played));
        let rest = stream::try_unfold(player, async |mut player| {
            Ok(player.next().await?.map(|(_, played)| (played, player)))
        });
        options.codec = codec::compose(stream, options.codec, None).await?;
        let mut named = self.offline().with_retry(stream.retry);
        if let Some(codec) = stream.codec() {
            named = named.with_codec(codec.clone());
        }
        Ok(Reader::replaying(
            named,
            options,
            self.header(),
            stream::iter(first).chain(rest).boxed(),
        ))
    }

    /// Checks every step as a replay would, and hands nothing over. It needs no key.
    pub async fn verify(&self, stream: &Stream) -> Result<()> {
        let mut player = Player::new(self, stream, 1..u64::MAX);
        while player.next().await?.is_some() {}
        Ok(())
    }

    /// Each entry in words, such as `steps 4 to 7 (offsets 3 to 6 of shard 0)`. It blocks.
    pub fn lines(&self) -> impl Iterator<Item = Result<String>> {
        self.0.entries.clone().map(|item| {
            let item = item.map_err(|error| self.blame(error))?;
            let again = match item.entry.retries {
                0 => String::new(),
                retries => format!(", redelivery {retries}"),
            };
            let each = match item.entry.stride {
                stride @ 2.. if item.steps > 1 => format!(", {stride} messages a step"),
                _ => String::new(),
            };
            Ok(format!("{}{each}{again}", item.words(self.header())))
        })
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "History({}, {} steps)", self.0.path.display(), self.steps())
    }
}

/// Stands for a recorded stream.
struct Offline {
    name: String,
    topics: Vec<String>,
}

impl Driver for Offline {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { embedded: true, ..Capabilities::new(Model::Log) }
    }

    fn topics(&self) -> Vec<String> {
        self.topics.clone()
    }
}

fn offline(Header { name, topics, .. }: &Header) -> Stream {
    Stream::from_driver(Arc::new(Offline { name: name.clone(), topics: topics.clone() }))
}
