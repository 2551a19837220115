//! An SQS queue: finding, making, describing and opening it.

use std::{collections::HashMap, time::Duration};

use ackline_core::{
    Capabilities, CreateSpec, Driver, Error, ErrorKind, Listing, Result, Sink, SinkSpec, Source,
    SourceSpec, StreamInfo, async_trait,
};
use aws_sdk_sqs::types::QueueAttributeName as Name;

use crate::{
    CAPABILITIES,
    config::{Config, MAX_HOLD},
    error::{exists, is_forbidden, malformed},
    session::Session,
    sink::{BatchSink, SQS_MAX_BYTES},
    source::PollSource,
    target::{Service, Target, is_amazons, is_fifo},
};

/// The lease when the queue's own cannot be read, or is zero, which would hold nothing.
const DEFAULT_LEASE: Duration = Duration::from_secs(30);

pub type Attributes = HashMap<Name, String>;

/// A queue that exists.
pub struct Queue {
    pub url: String,
    /// Empty if we may not read them.
    pub attributes: Attributes,
}

impl Queue {
    /// Finds a queue and its attributes.
    pub async fn describe(session: &Session, target: &Target) -> Result<Self> {
        let url = find_url(session, target).await?;
        Ok(Self { attributes: read_attributes(session, &url).await?, url })
    }

    /// Finds a queue, for credentials that may be allowed to do no more than use it.
    async fn open(session: &Session, target: &Target) -> Result<Self> {
        let url = find_url(session, target).await?;
        let attributes = match read_attributes(session, &url).await {
            Err(error) if is_forbidden(&error) => {
                tracing::debug!("{}: assuming the default limits: {error}", target.shown);
                Attributes::new()
            }
            attributes => attributes?,
        };
        Ok(Self { url, attributes })
    }

    fn number(&self, name: Name) -> Option<u64> {
        self.attributes.get(&name)?.parse().ok()
    }

    pub fn info(&self, address: String, kind: &'static str) -> StreamInfo {
        let counts = [
            ("waiting", Name::ApproximateNumberOfMessages),
            ("in_flight", Name::ApproximateNumberOfMessagesNotVisible),
            ("delayed", Name::ApproximateNumberOfMessagesDelayed),
        ];
        let messages = counts.iter().filter_map(|(_, name)| self.number(name.clone())).sum();
        let settings = [
            ("arn", Name::QueueArn),
            ("max_message_bytes", Name::MaximumMessageSize),
            ("redrive_policy", Name::RedrivePolicy),
        ];
        let durations = [
            ("lease", Name::VisibilityTimeout),
            ("retention", Name::MessageRetentionPeriod),
            ("delay", Name::DelaySeconds),
        ];
        let plain = (counts.into_iter().chain(settings))
            .filter_map(|(label, name)| Some((label, self.attributes.get(&name)?.clone())));
        let durations = (durations.into_iter()).filter_map(|(label, name)| {
            Some((label, ackline_core::show_seconds(self.number(name)?)))
        });
        let known = [("url", self.url.clone()), ("fifo", is_fifo(&self.url).to_string())];
        StreamInfo {
            listing: Listing { address, kind, messages: Some(messages), bytes: None },
            details: (plain.chain(durations).chain(known))
                .map(|(label, value)| (label.to_owned(), value))
                .collect(),
            ..StreamInfo::default()
        }
    }
}

/// A queue's URL. One that the address gives is not checked.
pub async fn find_url(session: &Session, target: &Target) -> Result<String> {
    if target.is_url() { Ok(target.shown.clone()) } else { look_up(session, target).await }
}

async fn look_up(session: &Session, target: &Target) -> Result<String> {
    let request = (session.sqs().get_queue_url())
        .queue_name(target.require_name()?)
        .set_queue_owner_aws_account_id(target.account.clone());
    match session.call("sqs:GetQueueUrl", request.send()).await {
        Ok(reply) => reply.queue_url.ok_or_else(|| malformed("queue URL")),
        Err(error) if is_forbidden(&error) && !target.is_url() => {
            Err(error.remedy("Allow sqs:GetQueueUrl, or use the queue's URL as the address"))
        }
        Err(error) => Err(error),
    }
}

async fn read_attributes(session: &Session, url: &str) -> Result<Attributes> {
    let request = session.sqs().get_queue_attributes().queue_url(url).attribute_names(Name::All);
    let reply = session.call("sqs:GetQueueAttributes", request.send()).await?;
    reply.attributes.ok_or_else(|| malformed("queue attributes"))
}

/// The attributes of a new queue. What SQS cannot honour is refused.
pub fn settings(name: &str, spec: &CreateSpec, config: &Config) -> Result<Attributes> {
    if spec.shards.is_some_and(|shards| shards != 1) {
        return Err(Error::unsupported("an SQS queue has no shards").remedy("Leave them out"));
    }
    if spec.retention.max_bytes.is_some() {
        return Err(Error::unsupported("an SQS queue has no limit of size").remedy("Limit its age"));
    }
    let mut attributes = Attributes::new();
    if let Some(age) = spec.retention.max_age {
        let seconds = age.as_millis().div_ceil(1000);
        if !(60..=14 * 86_400).contains(&seconds) {
            return Err(Error::usage("SQS cannot keep messages for that time")
                .remedy("Choose an age from 1m to 14d"));
        }
        attributes.insert(Name::MessageRetentionPeriod, seconds.to_string());
    }
    if let Some(lease) = config.lease {
        attributes.insert(Name::VisibilityTimeout, lease.as_secs().to_string());
    }
    if is_fifo(name) {
        attributes.insert(Name::FifoQueue, "true".into());
    }
    Ok(attributes)
}

pub async fn create(session: &Session, name: &str, attributes: Attributes) -> Result<()> {
    let attributes = (!attributes.is_empty()).then_some(attributes);
    let request = session.sqs().create_queue().queue_name(name).set_attributes(attributes);
    let reply = session.call("sqs:CreateQueue", request.send()).await?;
    // Amazon requires a second between making a queue and using it. An emulator does not.
    if reply.queue_url().is_some_and(|url| url.starts_with("https://")) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

pub async fn source(session: Session, target: &Target) -> Result<Source> {
    let queue = Queue::open(&session, target).await?;
    let own = queue.number(Name::VisibilityTimeout).filter(|seconds| *seconds > 0);
    let lease = session.config.lease.or(own.map(Duration::from_secs)).unwrap_or(DEFAULT_LEASE);
    Ok(Source::Queue(Box::new(PollSource::new(session, queue.url, lease.min(MAX_HOLD)))))
}

/// Refuses to make something for an address in another account, since it would land in our own.
pub async fn check_owner(session: &Session, target: &Target) -> Result<()> {
    match &target.account {
        Some(account) if *account != session.caller().await?.1 => Err(Error::new(
            ErrorKind::Denied,
            format!("the credentials are not those of account {account}"),
        )
        .remedy(format!("Use that account's credentials to make the {}", target.service.noun()))),
        _ => Ok(()),
    }
}

pub struct QueueDriver {
    pub target: Target,
    pub config: Config,
}

#[async_trait]
impl Driver for QueueDriver {
    fn name(&self) -> &str {
        self.target.shown.as_str()
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        let session = Session::open(&self.config).await?;
        let queue = Queue::open(&session, &self.target).await?;
        let limit = queue.number(Name::MaximumMessageSize).map_or(SQS_MAX_BYTES, |n| n as usize);
        Ok(Box::new(BatchSink::new(session, Service::Sqs, queue.url, limit.min(SQS_MAX_BYTES))))
    }

    async fn source(&self, _spec: &SourceSpec) -> Result<Source> {
        source(Session::open(&self.config).await?, &self.target).await
    }

    /// Amazon gives one queue several hosts, so there it is known by its region, account and name.
    /// An emulator's URLs need not tell the region.
    async fn identity(&self) -> Result<String> {
        let session = Session::open(&self.config).await?;
        let url = find_url(&session, &self.target).await?;
        let path = url.splitn(4, '/').nth(3).filter(|_| is_amazons(&url));
        Ok(format!("sqs:{}/{}", session.region(), path.unwrap_or(&url)))
    }

    async fn list(&self) -> Result<Vec<Listing>> {
        let session = Session::open(&self.config).await?;
        let (mut listings, mut token) = (Vec::new(), None);
        loop {
            // Without a page size SQS stops at a thousand queues, and gives no token.
            let request = session.sqs().list_queues().max_results(1000).set_next_token(token);
            let page = session.call("sqs:ListQueues", request.send()).await?;
            listings.extend(page.queue_urls().iter().map(|url| Listing {
                address: session.listed(format!("sqs://{}", url.rsplit('/').next().unwrap_or(url))),
                kind: "queue",
                ..Listing::default()
            }));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                listings.sort_by(|a, b| a.address.cmp(&b.address));
                return Ok(listings);
            }
        }
    }

    async fn info(&self) -> Result<StreamInfo> {
        let session = Session::open(&self.config).await?;
        Ok(Queue::describe(&session, &self.target).await?.info(self.name().to_owned(), "queue"))
    }

    async fn create(&self, spec: &CreateSpec) -> Result<()> {
        let name = self.target.require_name()?;
        let attributes = settings(name, spec, &self.config)?;
        let session = Session::open(&self.config).await?;
        // SQS itself reports success for a queue that exists with the same settings.
        match look_up(&session, &self.target).await {
            Ok(_) => return Err(exists("queue")),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        check_owner(&session, &self.target).await?;
        create(&session, name, attributes).await
    }

    async fn delete(&self) -> Result<()> {
        let session = Session::open(&self.config).await?;
        let request =
            session.sqs().delete_queue().queue_url(find_url(&session, &self.target).await?);
        session.call("sqs:DeleteQueue", request.send()).await.map(drop)
    }
}
