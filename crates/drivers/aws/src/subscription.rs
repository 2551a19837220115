//! A queue's subscription to a topic. Writes go to the topic, and reads come from the queue.

use ackline_core::{
    Capabilities, CreateSpec, Driver, Error, ErrorKind, Listing, Result, Sink, SinkSpec, Source,
    SourceSpec, StreamInfo, async_trait,
};
use aws_sdk_sqs::types::QueueAttributeName as Name;

use crate::{
    CAPABILITIES,
    error::{exists, is_forbidden, malformed, not_found},
    policy,
    queue::{self, Attributes, Queue},
    session::Session,
    target::{Arn, Service, Target, is_fifo},
    topic::{self, TopicDriver},
};

pub struct SubscriptionDriver {
    topic: TopicDriver,
    /// A queue of the credentials' own account, in the topic's region.
    queue: Target,
    shown: String,
}

/// What a subscription joins, and its own ARN if it exists.
struct Ends {
    topic: String,
    queue: String,
    subscription: Option<String>,
}

/// `None` in place of the error for something that does not exist.
fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl SubscriptionDriver {
    pub fn new(topic: TopicDriver, queue: String) -> Result<Self> {
        let name = topic.target.require_name()?;
        Service::Sqs.check_name(&queue).map_err(|error| error.context("option `subscription`"))?;
        if is_fifo(&queue) && !is_fifo(name) {
            return Err(Error::usage("a FIFO queue cannot subscribe to a standard topic")
                .remedy("End both names in `.fifo`, or neither"));
        }
        let shown = format!("{}?subscription={queue}", topic.name());
        Ok(Self { topic, queue: Target::named(Service::Sqs, &queue), shown })
    }

    async fn ends(&self, session: &Session, topic: String) -> Result<Ends> {
        let arn = Arn::parse(&topic).ok_or_else(|| malformed("topic ARN"))?;
        let subscriptions = topic::subscriptions(session, &topic).await?;
        let account = match self.topic.target.account {
            Some(_) => &session.caller().await?.1,
            None => arn.account,
        };
        let queue = Arn { service: "sqs", account, name: &self.queue.name, ..arn }.to_string();
        let ours = subscriptions.into_iter().find(|found| found.endpoint() == Some(&queue));
        Ok(Ends { topic, queue, subscription: ours.and_then(|ours| ours.subscription_arn) })
    }

    /// The subscription's ARN and what it joins, or an error if it does not exist.
    async fn find(&self, session: &Session) -> Result<(String, Ends)> {
        let mut ends =
            self.ends(session, topic::find_arn(session, &self.topic.target).await?).await?;
        match ends.subscription.take() {
            Some(arn) => Ok((arn, ends)),
            None => Err(not_found("subscription", session.place())),
        }
    }

    /// Opens a session, once the subscription is known to exist or we may not look.
    async fn checked_session(&self) -> Result<Session> {
        let session = Session::open(&self.topic.config).await?;
        match self.find(&session).await {
            Err(error) if !is_forbidden(&error) => Err(error),
            _ => Ok(session),
        }
    }

    /// Refuses an existing queue that would not get the topic's messages, or lacks `settings`.
    fn check_existing(&self, queue: &Queue, settings: &Attributes) -> Result<()> {
        let name = &self.queue.name;
        if queue.attributes.get(&Name::KmsMasterKeyId).is_some_and(|key| key == "alias/aws/sqs") {
            let message = format!("SNS cannot deliver to {name}, whose key is alias/aws/sqs");
            return Err(Error::usage(message)
                .remedy("Encrypt the queue with SSE-SQS, or with a KMS key that SNS may use"));
        }
        match settings.iter().find(|(setting, value)| queue.attributes.get(setting) != Some(value))
        {
            Some((setting, _)) => Err(Error::usage(format!(
                "the queue {name} exists already, with another {setting}"
            ))
            .remedy("Leave that setting out, or subscribe a new queue")),
            None => Ok(()),
        }
    }
}

async fn set_policy(session: &Session, queue: &Queue, ends: &Ends, allow: bool) -> Result<()> {
    let old = queue.attributes.get(&Name::Policy).map(String::as_str);
    let new = policy::rewrite(old, &ends.queue, &ends.topic, allow)?;
    if new == old.unwrap_or_default() {
        return Ok(());
    }
    let request = session.sqs().set_queue_attributes().queue_url(&queue.url);
    session
        .call("sqs:SetQueueAttributes", request.attributes(Name::Policy, new).send())
        .await
        .map(drop)
}

#[async_trait]
impl Driver for SubscriptionDriver {
    fn name(&self) -> &str {
        &self.shown
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { deletion: " (its queue stays, with its messages)", ..CAPABILITIES }
    }

    async fn sink(&self, spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        let session = self.checked_session().await?;
        match queue::find_url(&session, &self.queue).await {
            Err(error) if !is_forbidden(&error) => Err(error),
            _ => self.topic.sink(spec).await,
        }
    }

    async fn source(&self, _spec: &SourceSpec) -> Result<Source> {
        queue::source(self.checked_session().await?, &self.queue).await
    }

    /// The topic's, so that the engine sees a pipe from a subscription into its own topic.
    async fn identity(&self) -> Result<String> {
        self.topic.identity().await
    }

    async fn list(&self) -> Result<Vec<Listing>> {
        self.topic.list().await
    }

    async fn info(&self) -> Result<StreamInfo> {
        let session = Session::open(&self.topic.config).await?;
        let (arn, ends) = self.find(&session).await?;
        let request = session.sns().get_subscription_attributes().subscription_arn(&arn);
        let reply = session.call("sns:GetSubscriptionAttributes", request.send()).await?;
        let mut attributes = reply.attributes.unwrap_or_default();
        let queue = Queue::describe(&session, &self.queue).await?;
        let mut info = queue.info(self.shown.clone(), "subscription");
        let raw = attributes.remove("RawMessageDelivery").unwrap_or_else(|| "false".into());
        let own = [("arn", arn), ("topic", ends.topic), ("queue", ends.queue), ("raw", raw)];
        let filter = attributes.remove("FilterPolicy").map(|policy| ("filter_policy", policy));
        info.details
            .extend(own.into_iter().chain(filter).map(|(name, value)| (name.into(), value)));
        Ok(info)
    }

    /// Makes the topic and the queue too, where they are missing. Subscribing comes last, so a run
    /// that was cut short can be repeated, and the topic never delivers to a queue that refuses it.
    async fn create(&self, spec: &CreateSpec) -> Result<()> {
        let config = &self.topic.config;
        let mut settings = queue::settings(&self.queue.name, spec, config)?;
        let session = Session::open(config).await?;
        let topic = match optional(topic::describe(&session, &self.topic.target).await)? {
            Some((arn, _)) => arn,
            None => topic::create(&session, &self.topic.target).await?,
        };
        let ends = self.ends(&session, topic).await?;
        match optional(Queue::describe(&session, &self.queue).await)? {
            Some(_) if ends.subscription.is_some() => return Err(exists("subscription")),
            Some(queue) => {
                self.check_existing(&queue, &settings)?;
                set_policy(&session, &queue, &ends, true).await?;
            }
            None => {
                settings
                    .insert(Name::Policy, policy::rewrite(None, &ends.queue, &ends.topic, true)?);
                queue::create(&session, &self.queue.name, settings).await?;
            }
        }
        if ends.subscription.is_some() {
            return Ok(());
        }
        let request = (session.sns().subscribe())
            .topic_arn(ends.topic)
            .protocol("sqs")
            .endpoint(ends.queue)
            .attributes("RawMessageDelivery", config.raw.to_string());
        session.call("sns:Subscribe", request.send()).await.map(drop)
    }

    /// The queue stays, with its messages: it may have had other writers all along.
    async fn delete(&self) -> Result<()> {
        let session = Session::open(&self.topic.config).await?;
        let (arn, ends) = self.find(&session).await?;
        let queue = optional(Queue::describe(&session, &self.queue).await)?;
        let request = session.sns().unsubscribe().subscription_arn(arn);
        session.call("sns:Unsubscribe", request.send()).await?;
        match queue {
            Some(queue) => set_policy(&session, &queue, &ends, false).await,
            None => Ok(()),
        }
    }
}
