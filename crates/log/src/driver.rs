//! The embedded log as a [`Driver`].

use std::{collections::BTreeMap, sync::Arc};

use ackline_core::{
    Capabilities, CreateSpec, Driver, Error, ErrorKind, Listing, Locate, Mark, Model, Position,
    Result, SeekTarget, Shard, ShardInfo, Sink, SinkSpec, Source, SourceSpec, StreamInfo, Time,
    TrimReport, TrimSpec, VerifyReport, async_trait, on_disk,
};

use crate::{
    config::Config,
    folder, group, meta,
    queue::SharedSource,
    seek::{self, Walk},
    segment,
    sink::LogSink,
    source::OrderedSource,
    stream::Stream,
    trim,
    verify::{Mode, verify},
    write::Writer,
};

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the stream has been closed")
}

pub(crate) fn mark(position: Position) -> Mark {
    Mark { shard: Shard::default(), position }
}

/// The position that `marks` give for the stream's one shard.
pub(crate) fn position_in(marks: &[Mark]) -> Result<Option<Position>> {
    match marks.iter().find(|mark| mark.shard != Shard::default()) {
        Some(other) => Err(Error::usage(format!(
            "an embedded stream has only shard 0, and no shard {}",
            other.shard.number
        ))),
        None => Ok(marks.last().map(|mark| mark.position)),
    }
}

pub(crate) struct Log(Arc<Config>);

impl Log {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(config))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Config) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let config = self.0.clone();
        on_disk(move || work(&config)).await
    }

    /// Each call opens the stream afresh, so none sees one that has been deleted and made again.
    async fn with_stream<T: Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Stream>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|config| work(Stream::open(config)?)).await
    }
}

#[async_trait]
impl Driver for Log {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            seek: true,
            trim: true,
            shared_groups: true,
            dedupe: Ok(()),
            embedded: true,
            ..Capabilities::new(Model::Log)
        }
    }

    async fn sink(&self, spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        let producer = spec.producer.clone();
        let writer = self.run(move |config| Writer::open(config, producer.as_deref())).await?;
        Ok(Box::new(LogSink::new(writer, spec.producer.is_some())))
    }

    async fn source(&self, spec: &SourceSpec) -> Result<Source> {
        let spec = spec.clone();
        self.with_stream(move |stream| match spec.shared {
            true => Ok(Source::Queue(Box::new(SharedSource::open(stream, &spec)?))),
            false => Ok(Source::Log(Box::new(OrderedSource::open(stream, &spec)?))),
        })
        .await
    }

    async fn identity(&self) -> Result<String> {
        let find = |config: &Config| folder::find(config)?.ok_or_else(|| folder::missing(config));
        let [first, second] = self.run(find).await?.id;
        Ok(format!("{first:016x}{second:016x}"))
    }

    async fn locate(&self, at: &Locate) -> Result<Vec<Mark>> {
        let at = at.clone();
        let position = self.with_stream(move |stream| locate(&stream, &at)).await?;
        Ok(position.into_iter().map(mark).collect())
    }

    async fn last_before(&self, time: Time) -> Result<Option<Vec<Mark>>> {
        self.with_stream(move |stream| {
            let head = stream.head()?;
            let offset = seek::last_before(&stream, &head, time.nanos())?;
            Ok(Some(vec![mark(seek::position(&stream, &head, offset)?)]))
        })
        .await
    }

    async fn list(&self) -> Result<Vec<Listing>> {
        self.run(list).await
    }

    async fn info(&self) -> Result<StreamInfo> {
        self.with_stream(|stream| info(&stream)).await
    }

    async fn create(&self, spec: &CreateSpec) -> Result<()> {
        if spec.shards.is_some_and(|shards| shards != 1) {
            return Err(Error::unsupported("an embedded stream has one shard")
                .remedy("To spread its messages over several readers, use a shared group"));
        }
        let retention = spec.retention;
        self.run(move |config| match folder::create(config, retention)? {
            true => Stream::open(config).map(drop),
            false => Err(Error::new(ErrorKind::Conflict, "the stream exists already")),
        })
        .await
    }

    async fn delete(&self) -> Result<()> {
        self.run(folder::delete).await
    }

    async fn delete_group(&self, group: &str) -> Result<()> {
        let name = group.to_owned();
        self.with_stream(move |stream| group::delete(&stream, &name)).await
    }

    async fn seek(&self, target: &SeekTarget) -> Result<()> {
        let SeekTarget::Group { group: name, marks } = target.clone() else {
            return Err(Error::usage("an embedded stream is moved one group at a time")
                .remedy("Name the group"));
        };
        self.with_stream(move |stream| group::seek(&stream, &name, position_in(&marks)?)).await
    }

    async fn trim(&self, spec: &TrimSpec) -> Result<TrimReport> {
        position_in(&spec.before)?;
        let spec = spec.clone();
        self.with_stream(move |stream| trim::trim(&stream, spec)).await
    }

    async fn verify(&self) -> Result<VerifyReport> {
        self.run(|config| verify(config, Mode::Report)).await
    }

    async fn repair(&self) -> Result<VerifyReport> {
        self.run(|config| verify(config, Mode::Repair)).await
    }
}

fn locate(stream: &Stream, at: &Locate) -> Result<Option<Position>> {
    let head = stream.head()?;
    Ok(match at {
        Locate::Oldest => Some(Position::at(stream.floor()?.offset)),
        Locate::Head => Some(seek::position(stream, &head, head.end.offset)?),
        Locate::Time(clock, time) => {
            let offset = seek::offset_at(stream, &head, *clock, time.nanos())?;
            Some(seek::position(stream, &head, offset)?)
        }
        Locate::Committed(name) => group::read(stream, name)?.map(|ledger| ledger.committed()),
    })
}

fn listing(stream: &Stream) -> Result<Listing> {
    let (floor, head) = (stream.floor()?, stream.head()?);
    Ok(Listing {
        address: stream.config.name.clone(),
        kind: "stream",
        messages: Some(head.end.offset.saturating_sub(floor.offset)),
        bytes: Some(stream.bytes(&floor, &head)?),
    })
}

/// The streams in the folder that the address names or, if it names a stream, beside that.
fn list(config: &Config) -> Result<Vec<Listing>> {
    let is_stream = |config: &Config| !matches!(folder::find(config), Ok(None));
    let names_folder = config.name.is_empty()
        || config.name.starts_with("file:") && !is_stream(config) && config.dir.path.is_dir();
    let root = config.dir.parent().filter(|_| !names_folder).unwrap_or(config.dir.clone());
    let mut listings = Vec::new();
    for name in root.list()? {
        let dir = root.child(&name);
        let path = dir.path.to_string_lossy().replace('%', "%25").replace('?', "%3F");
        let name = if config.bare { name } else { format!("file://{path}") };
        let config = Config { name, dir, ..config.clone() };
        match Stream::open(&config).and_then(|stream| listing(&stream)) {
            Ok(listing) => listings.push(listing),
            // One that is damaged or too new is still there. Opening it will say what is wrong.
            Err(error)
                if error.kind() != ErrorKind::NotFound
                    && config.dir.path.join(meta::FILE).exists() =>
            {
                listings.push(Listing {
                    address: config.name,
                    kind: "stream",
                    ..Listing::default()
                });
            }
            Err(_) => {}
        }
    }
    Ok(listings)
}

const MILLISECONDS: [(u64, &str); 5] =
    [(1, "ms"), (1000, "s"), (60_000, "m"), (3_600_000, "h"), (86_400_000, "d")];
const BYTES: [(u64, &str); 7] = [
    (1, "B"),
    (1000, "KB"),
    (1 << 10, "KiB"),
    (1_000_000, "MB"),
    (1 << 20, "MiB"),
    (1_000_000_000, "GB"),
    (1 << 30, "GiB"),
];

/// An amount as a user would have typed it: in the largest unit that gives a whole number.
fn in_units(amount: u64, units: &[(u64, &str)]) -> String {
    let whole = units.iter().rfind(|(size, _)| amount >= *size && amount.is_multiple_of(*size));
    let (size, name) = whole.unwrap_or(&units[0]);
    format!("{}{name}", amount / size)
}

fn info(stream: &Stream) -> Result<StreamInfo> {
    let (floor, head) = (stream.floor()?, stream.head()?);
    let mut groups = Vec::new();
    for name in group::list(stream)? {
        groups.extend(group::describe(stream, &name)?);
    }

    let mut details = BTreeMap::new();
    let mut tell = |name: &str, value: String| details.insert(name.to_owned(), value);
    tell("folder", stream.dir().path.display().to_string());
    tell("format", meta::FORMAT.to_string());
    tell("segments", segment::list(stream.dir())?.len().to_string());
    let retention = stream.meta.retention;
    let limits = [
        retention.max_age.map(|age| in_units(age.as_millis() as u64, &MILLISECONDS)),
        retention.max_bytes.map(|bytes| in_units(bytes, &BYTES)),
    ];
    let limits = limits.into_iter().flatten().reduce(|age, bytes| format!("{age} or {bytes}"));
    tell("retention", limits.unwrap_or_else(|| "everything".to_owned()));
    if let Ok(Some(oldest)) = Walk::new(stream, floor.frame)?.header(stream, &head) {
        if !oldest.is_gap() {
            tell("first_write", Time::from_nanos(oldest.append).to_string());
        }
        tell("last_write", Time::from_nanos(head.end.append).to_string());
    }
    let shard = ShardInfo { topic: None, shard: 0, oldest: floor.offset, head: head.end.offset };
    Ok(StreamInfo { listing: listing(stream)?, shards: vec![shard], groups, details })
}
