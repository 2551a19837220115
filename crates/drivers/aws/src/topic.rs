//! An SNS topic: finding, making, describing and opening it.

use std::collections::HashMap;

use ackline_core::{
    Capabilities, CreateSpec, Driver, Error, ErrorKind, Listing, Result, Retention, Sink, SinkSpec,
    Source, SourceSpec, StreamInfo, async_trait,
};
use aws_sdk_sns::types::Subscription;

use crate::{
    CAPABILITIES,
    config::Config,
    error::{exists, is_forbidden, malformed, not_found},
    queue,
    session::Session,
    sink::BatchSink,
    target::{Arn, Service, Target, is_fifo},
};

/// The most that a topic takes in a message or a request, unless it says otherwise.
const DEFAULT_MAX_BYTES: usize = 256 << 10;

type Attributes = HashMap<String, String>;

/// A topic's ARN. The topic may not exist.
pub async fn find_arn(session: &Session, target: &Target) -> Result<String> {
    let name = target.require_name()?;
    if target.is_arn() {
        return Ok(target.shown.clone());
    }
    // Any of our topics tells the account. SNS is asked first, as STS may be out of reach.
    match session.call("sns:ListTopics", session.sns().list_topics().send()).await {
        Ok(page) => match page.topics().iter().find_map(|topic| Arn::parse(topic.topic_arn()?)) {
            Some(other) => Ok(Arn { name, ..other }.to_string()),
            None => Err(not_found("topic", session.place())),
        },
        Err(error) if is_forbidden(&error) => {
            let (partition, account) = &session.caller().await?;
            Ok(Arn { partition, service: "sns", region: session.region(), account, name }
                .to_string())
        }
        Err(error) => Err(error),
    }
}

async fn read_attributes(session: &Session, arn: &str) -> Result<Attributes> {
    let request = session.sns().get_topic_attributes().topic_arn(arn);
    let reply = session.call("sns:GetTopicAttributes", request.send()).await?;
    reply.attributes.ok_or_else(|| malformed("topic attributes"))
}

/// The ARN and the attributes of a topic that exists.
pub async fn describe(session: &Session, target: &Target) -> Result<(String, Attributes)> {
    let arn = find_arn(session, target).await?;
    let attributes = read_attributes(session, &arn).await?;
    Ok((arn, attributes))
}

/// A topic's confirmed subscriptions. The others receive nothing.
pub async fn subscriptions(session: &Session, arn: &str) -> Result<Vec<Subscription>> {
    let (mut all, mut token) = (Vec::new(), None);
    loop {
        let request =
            session.sns().list_subscriptions_by_topic().topic_arn(arn).set_next_token(token);
        let page = session.call("sns:ListSubscriptionsByTopic", request.send()).await?;
        all.extend(page.subscriptions.into_iter().flatten().filter(is_confirmed));
        token = page.next_token.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(all);
        }
    }
}

fn is_confirmed(subscription: &Subscription) -> bool {
    subscription.subscription_arn().is_some_and(|arn| arn.starts_with("arn:"))
}

/// A subscription's queue, if that is in the topic's account and region.
fn local_queue(subscription: &Subscription) -> Option<Arn<'_>> {
    let topic = Arn::parse(subscription.topic_arn()?)?;
    Arn::parse(subscription.endpoint()?).filter(|queue| {
        (queue.service, queue.region, queue.account) == ("sqs", topic.region, topic.account)
    })
}

pub async fn create(session: &Session, target: &Target) -> Result<String> {
    queue::check_owner(session, target).await?;
    let mut request = session.sns().create_topic().name(&target.name);
    if is_fifo(&target.name) {
        request = request.attributes("FifoTopic", "true");
    }
    let reply = session.call("sns:CreateTopic", request.send()).await?;
    reply.topic_arn.ok_or_else(|| malformed("topic ARN"))
}

/// Why the topic would discard what it confirms, as far as we are allowed to find out.
async fn why_lost(
    session: &Session,
    arn: &str,
    attributes: &Attributes,
) -> Result<Option<&'static str>> {
    const NONE: &str = "has no subscription";
    let archive = attributes.get("ArchivePolicy");
    if archive.is_some_and(|policy| policy.contains("MessageRetentionPeriod")) {
        return Ok(None);
    }
    // The list comes first because the count among the attributes lags behind it.
    let subscriptions = match subscriptions(session, arn).await {
        Err(error) if is_forbidden(&error) => {
            let count = attributes.get("SubscriptionsConfirmed");
            return Ok(count.is_some_and(|count| count == "0").then_some(NONE));
        }
        subscriptions => subscriptions?,
    };
    let Some(queues) = subscriptions.iter().map(local_queue).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    // A subscription outlives its queue. Only a queue that is known to be gone counts as such.
    for queue in &queues {
        match queue::find_url(session, &Target::from_arn(&queue.to_string())?).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            _ => return Ok(None),
        }
    }
    Ok(Some(if queues.is_empty() { NONE } else { "is subscribed only by queues that are gone" }))
}

pub struct TopicDriver {
    pub target: Target,
    pub config: Config,
}

#[async_trait]
impl Driver for TopicDriver {
    fn name(&self) -> &str {
        self.target.shown.as_str()
    }

    fn capabilities(&self) -> Capabilities {
        let deletion = " and its subscriptions (their queues stay)";
        Capabilities { deletion, readable: false, ..CAPABILITIES }
    }

    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        let session = Session::open(&self.config).await?;
        let arn = find_arn(&session, &self.target).await?;
        let attributes = match read_attributes(&session, &arn).await {
            Err(error) if is_forbidden(&error) => Attributes::new(),
            attributes => attributes?,
        };
        if !self.config.allow_no_subscription
            && let Some(reason) = why_lost(&session, &arn, &attributes).await?
        {
            let message = format!("the topic {reason}, so SNS would discard what it confirms");
            return Err(Error::usage(message).remedy(format!(
                "Subscribe a queue with `ackline create '{}?subscription=QUEUE'`, or accept the \
                 loss with the option allow_no_subscription=true",
                self.name()
            )));
        }
        let limit = attributes.get("MaximumMessageSize").and_then(|text| text.parse().ok());
        Ok(Box::new(BatchSink::new(session, Service::Sns, arn, limit.unwrap_or(DEFAULT_MAX_BYTES))))
    }

    async fn source(&self, _spec: &SourceSpec) -> Result<Source> {
        Err(Error::usage("an SNS topic keeps no messages to read").remedy(format!(
            "Read a subscribed queue as '{}?subscription=QUEUE', which `ackline create` can make",
            self.name()
        )))
    }

    /// Every emulator uses the same ARNs, so there the endpoint counts too.
    async fn identity(&self) -> Result<String> {
        let session = Session::open(&self.config).await?;
        let arn = find_arn(&session, &self.target).await?;
        Ok(format!("{}{arn}", session.foreign_endpoint().unwrap_or_default()))
    }

    async fn list(&self) -> Result<Vec<Listing>> {
        let session = Session::open(&self.config).await?;
        let listing = |address, kind| Listing {
            address: session.listed(address),
            kind,
            ..Listing::default()
        };
        let (mut listings, mut token) = (Vec::new(), None);
        loop {
            let request = session.sns().list_topics().set_next_token(token);
            let page = session.call("sns:ListTopics", request.send()).await?;
            let topics = page.topics().iter().filter_map(|topic| Arn::parse(topic.topic_arn()?));
            listings.extend(topics.map(|topic| listing(format!("sns://{}", topic.name), "topic")));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                break;
            }
        }
        loop {
            let request = session.sns().list_subscriptions().set_next_token(token);
            let page = match session.call("sns:ListSubscriptions", request.send()).await {
                Err(error) if is_forbidden(&error) => {
                    tracing::warn!("subscriptions are not listed: {error}");
                    break;
                }
                page => page?,
            };
            listings.extend(page.subscriptions().iter().filter(|s| is_confirmed(s)).filter_map(
                |s| {
                    let (topic, queue) = (Arn::parse(s.topic_arn()?)?.name, local_queue(s)?.name);
                    Some(listing(format!("sns://{topic}?subscription={queue}"), "subscription"))
                },
            ));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                break;
            }
        }
        listings.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(listings)
    }

    async fn info(&self) -> Result<StreamInfo> {
        let session = Session::open(&self.config).await?;
        let (arn, mut attributes) = describe(&session, &self.target).await?;
        // Other endpoints are not shown: they are people's addresses, or URLs that can hold secrets.
        let subscriber = |subscription: &Subscription| match subscription.endpoint() {
            _ if let Some(queue) = local_queue(subscription) => format!("sqs://{}", queue.name),
            Some(endpoint) if endpoint.starts_with("arn:") => endpoint.to_owned(),
            _ => subscription.protocol().unwrap_or_default().to_owned(),
        };
        let subscribers: Vec<_> =
            subscriptions(&session, &arn).await?.iter().map(subscriber).collect();
        let limit = attributes.remove("MaximumMessageSize");
        let details = [
            ("fifo", Some(is_fifo(&arn).to_string())),
            ("arn", Some(arn)),
            ("max_message_bytes", limit.or_else(|| Some(DEFAULT_MAX_BYTES.to_string()))),
            ("archive_policy", attributes.remove("ArchivePolicy")),
            ("subscriptions", Some(subscribers.len().to_string())),
            ("subscribers", (!subscribers.is_empty()).then(|| subscribers.join(", "))),
        ];
        Ok(StreamInfo {
            listing: Listing {
                address: self.name().to_owned(),
                kind: "topic",
                ..Listing::default()
            },
            details: details
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?)))
                .collect(),
            ..StreamInfo::default()
        })
    }

    async fn create(&self, spec: &CreateSpec) -> Result<()> {
        if spec.shards.is_some_and(|shards| shards != 1) || spec.retention != Retention::default() {
            return Err(Error::unsupported("an SNS topic has no shards and keeps no messages")
                .remedy("Give the retention to a subscription, whose queue keeps them"));
        }
        let session = Session::open(&self.config).await?;
        // SNS itself reports success for a topic that exists.
        match describe(&session, &self.target).await {
            Ok(_) => Err(exists("topic")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(&session, &self.target).await.map(drop)
            }
            Err(error) => Err(error),
        }
    }

    async fn delete(&self) -> Result<()> {
        let session = Session::open(&self.config).await?;
        // SNS itself reports success for a topic that does not exist.
        let (arn, _) = describe(&session, &self.target).await?;
        let request = session.sns().delete_topic().topic_arn(arn);
        session.call("sns:DeleteTopic", request.send()).await.map(drop)
    }
}
