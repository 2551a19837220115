//! A stream: the way to its readers, its writers and its administration.

use std::{fmt, sync::Arc, time::Duration};

use ackline_core::{
    Address, Capabilities, CreateSpec, Driver, Error, ErrorKind, Listing, Locate, Mark, Model,
    Options, Result, Retention, SeekTarget, StreamInfo, Time, TrimReport, TrimSpec, VerifyReport,
};

use crate::{
    Codec, Cursor, Reader, ReaderOptions, RetryPolicy, Start, Writer, WriterOptions, codec,
    cursor::Origin, open, retry::Attempts, wait,
};

/// A checked address. Making one does no I/O, and cloning is cheap.
///
/// Its async calls retry an unreachable back end until the [start-up limit](Self::with_connect_timeout).
/// Cancelling one leaves its change made or not made.
#[derive(Clone)]
pub struct Stream {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) retry: RetryPolicy,
    pub(crate) connect_timeout: Duration,
    pub(crate) bare_name: bool,
    address: Option<Arc<Address>>,
    codec: Option<Arc<dyn Codec>>,
}

/// What [`Stream::trim`] removes. With nothing set, the stream's own retention applies.
#[derive(Clone, Debug, Default)]
pub struct TrimOptions {
    /// What to keep.
    pub retention: Retention,
    /// Remove what a reader that started here would not get.
    pub before: Option<Start>,
    /// Remove it even if a group has not acked it.
    pub force: bool,
}

impl Stream {
    /// The stream at an address such as `orders` or `kafka://host:9092/orders`.
    pub fn new(address: &str) -> Result<Self> {
        Self::with_options(address, Options::default())
    }

    /// The same with back-end options, which win over those in the address.
    pub fn with_options(address: &str, options: Options) -> Result<Self> {
        let mut address: Address = address.parse()?;
        address.options.merge(options);
        Self::at(address)
    }

    /// The stream at an address that is parsed already.
    pub fn at(address: Address) -> Result<Self> {
        let (bare_name, driver) = (open::is_bare_name(&address), open::driver(address.clone())?);
        Ok(Self { bare_name, address: Some(Arc::new(address)), ..Self::from_driver(driver) })
    }

    /// A stream on a back end of your own.
    pub fn from_driver(driver: Arc<dyn Driver>) -> Self {
        let (retry, connect_timeout) = (RetryPolicy::default(), Duration::from_secs(15));
        Self { driver, retry, connect_timeout, bare_name: false, address: None, codec: None }
    }

    /// Gives the stream a codec of its own, such as its encryption, in place of any that it had.
    ///
    /// Every reader and writer uses it, nearer to storage than any codec in their options. It must
    /// leave times as they are, since windows seek by them.
    pub fn with_codec(self, codec: Arc<dyn Codec>) -> Self {
        Self { codec: Some(codec), ..self }
    }

    /// The same stream, read and written as it is stored.
    pub fn without_codec(self) -> Self {
        Self { codec: None, ..self }
    }

    /// The stream's own codec.
    pub fn codec(&self) -> Option<&Arc<dyn Codec>> {
        self.codec.as_ref()
    }

    /// The address with its options, which may be secret. A back end of your own has none.
    pub fn address(&self) -> Option<&Address> {
        self.address.as_deref()
    }

    /// Sets the retry policy of everything that is opened from here.
    pub fn with_retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// Sets the start-up limit: how long to try an unreachable back end. The default is 15 s.
    pub fn with_connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// The start-up limit.
    pub fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    /// The address, without options or secrets.
    pub fn name(&self) -> &str {
        self.driver.name()
    }

    /// What this address can do.
    pub fn capabilities(&self) -> Capabilities {
        self.driver.capabilities()
    }

    /// The names that [`Shard::topic`](crate::Shard::topic) indexes.
    pub fn topics(&self) -> Vec<String> {
        self.driver.topics()
    }

    /// Opens a writer. The embedded log creates a missing stream, and a broker does not.
    pub async fn writer(&self, options: WriterOptions) -> Result<Writer> {
        Writer::open(self, options).await.map_err(|error| error.on(self.name()))
    }

    /// Opens a reader. Its start and its end are fixed before this returns.
    pub async fn reader(&self, mut options: ReaderOptions) -> Result<Reader> {
        let on = |error: Error| error.on(self.name());
        options.codec = codec::compose(self, options.codec, None).await.map_err(on)?;
        Reader::open(self, options).await.map_err(on)
    }

    /// The cursor of the newest message. For a missing stream it is that of its beginning.
    pub async fn latest(&self) -> Result<Cursor> {
        self.require_log("cursors")?;
        let found = async { Ok((self.origin().await?, self.locate(Locate::Head).await?)) };
        let (origin, marks) = found.await.or_else(|error: Error| match error.kind() {
            ErrorKind::NotFound => Ok((Origin::name(self.name()), Vec::new())),
            _ => Err(error),
        })?;
        Ok(Cursor { origin, partial: false, marks })
    }

    /// Lists the streams that live where this one does.
    pub async fn list(&self) -> Result<Vec<Listing>> {
        self.call(|| self.driver.list()).await
    }

    /// Describes the stream, its groups and their lag.
    pub async fn info(&self) -> Result<StreamInfo> {
        self.call(|| self.driver.info()).await
    }

    /// Makes the stream. One that exists is a [`Conflict`](ErrorKind::Conflict).
    pub async fn create(&self, spec: &CreateSpec) -> Result<()> {
        self.call(|| self.driver.create(spec)).await
    }

    /// Removes the stream and its messages.
    pub async fn delete(&self) -> Result<()> {
        self.call(|| self.driver.delete()).await
    }

    /// Removes a group that has no members.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.require_log("groups")?;
        self.call(|| self.driver.delete_group(group)).await
    }

    /// Moves a group that has no members, or with no group a queue. Given
    /// [offsets](Start::Offsets), it moves only the shards that they name.
    pub async fn seek(&self, group: Option<&str>, to: &Start) -> Result<()> {
        let target = match (self.capabilities().model, group, to) {
            (Model::Log, Some(group), _) => {
                let mut marks = to.resolve(self).await?;
                if let Start::Offsets(named) = to {
                    marks.retain(|mark| named.iter().any(|named| named.shard == mark.shard));
                }
                Ok(SeekTarget::Group { group: group.to_owned(), marks })
            }
            (Model::Log, None, _) => Err(Error::usage("a seek on a log needs the group to move")),
            (Model::Queue, Some(_), _) => Err(not_on_a_queue("groups")),
            (Model::Queue, None, Start::Since(time)) => Ok(SeekTarget::Time(*time)),
            (Model::Queue, None, Start::Beginning) => Ok(SeekTarget::Time(Time::from_nanos(0))),
            (Model::Queue, None, Start::Latest) => Ok(SeekTarget::Time(Time::now())),
            (Model::Queue, None, _) => Err(not_on_a_queue("positions to seek to")),
        };
        let target = target.map_err(|error| error.on(self.name()))?;
        self.call(|| self.driver.seek(&target)).await
    }

    /// Removes old messages. Unless forced, it stops at what a group has not acked.
    pub async fn trim(&self, options: &TrimOptions) -> Result<TrimReport> {
        let before = match &options.before {
            Some(start) => start.resolve(self).await?,
            None => Vec::new(),
        };
        let spec = TrimSpec { retention: options.retention, before, force: options.force };
        self.call(|| self.driver.trim(&spec)).await
    }

    /// Checks all stored data against its checksums.
    pub async fn verify(&self) -> Result<VerifyReport> {
        self.call(|| self.driver.verify()).await
    }

    /// Verifies, and sets damaged data aside so that readers can pass it.
    pub async fn repair(&self) -> Result<VerifyReport> {
        self.call(|| self.driver.repair()).await
    }

    /// Makes a call that needs no open connection, within the start-up limit.
    pub(crate) async fn call<V, F>(&self, mut call: impl FnMut() -> F) -> Result<V>
    where
        F: Future<Output = Result<V>>,
    {
        let deadline = wait::after(self.connect_timeout);
        let mut attempts = Attempts::new(self.name(), self.retry).until(Some(deadline));
        if !self.capabilities().embedded {
            return attempts.run(call).await;
        }
        // Work on a local disk, such as a verify or a recovery, is slow without being unreachable.
        loop {
            match call().await {
                Ok(value) => return Ok(value),
                Err(error) => attempts.again(error).await?,
            }
        }
    }

    /// A place in every shard, in the order of the shards.
    pub async fn locate(&self, at: Locate) -> Result<Vec<Mark>> {
        let mut marks = self.call(|| self.driver.locate(&at)).await?;
        marks.sort_by_key(|mark| mark.shard);
        Ok(marks)
    }

    /// A place in every shard after which no stored message has an earlier time, if the back end
    /// knows one before the head.
    pub async fn last_before(&self, time: Time) -> Result<Option<Vec<Mark>>> {
        self.call(|| self.driver.last_before(time)).await
    }

    /// Tells this stream from any other, and from an earlier one of its name.
    pub async fn identity(&self) -> Result<String> {
        self.call(|| self.driver.identity()).await
    }

    pub(crate) async fn origin(&self) -> Result<Origin> {
        Ok(Origin::identity(&self.identity().await?))
    }

    /// Whether `other` reaches the same messages.
    pub(crate) async fn is_same_as(&self, other: &Self) -> Result<bool> {
        let named_alike = self.name() == other.name();
        match self.origin().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(named_alike && self.capabilities().embedded)
            }
            Err(error) => Err(error),
            Ok(own) => Ok(other.origin().await.map_or(named_alike, |theirs| theirs == own)),
        }
    }

    pub(crate) fn require_log(&self, wanted: &str) -> Result<()> {
        match self.capabilities().model {
            Model::Log => Ok(()),
            Model::Queue => Err(not_on_a_queue(wanted).on(self.name())),
        }
    }
}

fn not_on_a_queue(wanted: &str) -> Error {
    Error::unsupported(format!("a queue has no {wanted}")).remedy(
        "It hands over whatever is unacked. To read by position, pipe it into the embedded log or \
         Kafka first",
    )
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.name())
    }
}
