//! Publishing.

use std::borrow::Cow;

use ackline_attributes::{BodyRule, Rules, encode, key_label};
use ackline_core::{
    Batch, Bytes, Error, ErrorKind, Fate, Limits, Link, Order, Outcomes, RecordRef, Result,
    SendContext, Sink, async_trait,
};
use gcloud_googleapis::pubsub::v1::{PublishRequest, PubsubMessage};
use tonic::Code;

use crate::{
    admin::Admin,
    client::{Client, rpc},
    config::Config,
    error::{Call, Failure, Role, missing},
    name::Name,
};

/// The service's limits on one request. No emulator enforces them.
const MAX_REQUEST_BYTES: usize = 10_000_000;
const MAX_REQUEST_MESSAGES: usize = 1000;

/// At most what protobuf adds to a message, and to each of its attributes.
const MESSAGE_FRAMING: usize = 13;
const ATTRIBUTE_FRAMING: usize = 9;

const ORDERED: Rules = Rules {
    max_attributes: 100,
    max_value_bytes: 1024,
    name: |name| {
        let reserved = name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("goog"));
        (1..=256).contains(&name.len()) && !reserved
    },
    value: |_| true,
    carries_key: |key| (1..=1024).contains(&key.len()),
    body: BodyRule::Bytes,
};

const UNORDERED: Rules = Rules { carries_key: |_| false, ..ORDERED };

pub struct Publisher {
    client: Client,
    topic: Name,
    ordering: bool,
    /// What a request has room for beside the topic's name.
    room: usize,
}

impl Publisher {
    pub async fn open(config: &Config) -> Result<Self> {
        let topic = config.topic()?.clone();
        let admin = Admin::new(config)?;
        let checked = refuse_discarding(&admin, config, &topic).await;
        let room = MAX_REQUEST_BYTES - topic.path().len() - 3;
        let publisher = Self { client: admin.client, topic, ordering: config.ordering, room };
        match checked {
            // The publisher role cannot look a topic up. A request with no messages stores nothing,
            // and still shows a missing topic or permission.
            Err(failure) if failure.code() == Some(Code::PermissionDenied) => {
                match publisher.publish(Vec::new()).await {
                    Err(failure) if failure.code() != Some(Code::InvalidArgument) => {
                        Err(failure.error)
                    }
                    _ => Ok(publisher),
                }
            }
            Err(failure) => Err(failure.error),
            Ok(()) => Ok(publisher),
        }
    }

    fn rules(&self) -> &'static Rules {
        if self.ordering { &ORDERED } else { &UNORDERED }
    }

    fn ordering_key<'a>(&self, key: Option<&'a [u8]>) -> Cow<'a, str> {
        key.filter(|_| self.ordering)
            .map(|key| key_label(key, ORDERED.carries_key))
            .unwrap_or_default()
    }

    fn message(&self, record: RecordRef<'_>, values: &Bytes) -> Result<PubsubMessage> {
        let (value, ordering_key) = (record.value, self.ordering_key(record.key).into_owned());
        let attributes = encode(record, self.rules())?.attributes.into_iter();
        Ok(PubsubMessage {
            data: values.slice_ref(value.unwrap_or_default()),
            attributes: attributes.map(|(name, value)| (name.into(), value.into())).collect(),
            ordering_key,
            ..PubsubMessage::default()
        })
    }

    async fn publish(&self, messages: Vec<PubsubMessage>) -> Result<(), Failure> {
        let call = Call { action: "publish to", target: &self.topic, role: Role::Publisher };
        let sent = messages.len();
        let request = PublishRequest { topic: self.topic.path(), messages };
        let confirmed =
            self.client.call(call, request, rpc!(topics.publish)).await?.message_ids.len();
        if confirmed != sent {
            let message = format!("the service confirmed {confirmed} of {sent} messages");
            return Err(Error::new(ErrorKind::Transient, message).in_doubt().into());
        }
        Ok(())
    }
}

/// Refuses a topic that would confirm messages and keep them for nobody.
async fn refuse_discarding(
    admin: &Admin<'_>,
    config: &Config,
    topic: &Name,
) -> Result<(), Failure> {
    let retains = admin.topic(topic).await?.message_retention_duration.is_some();
    if retains || config.allow_no_subscription {
        return Ok(());
    }
    let subscriptions = admin.subscriptions_of(topic).await?;
    match &config.subscription {
        Some(name) if !subscriptions.iter().any(|path| name.is(path)) => {
            admin.subscription(name).await?;
            Err(missing(name).into())
        }
        None if subscriptions.is_empty() => {
            let message = format!(
                "{topic} has no subscription and no retention, so it would discard every message"
            );
            let remedy = format!(
                "Add a subscription with `ackline create '{}?subscription=NAME'`, or accept the \
                 loss with the option allow_no_subscription=true",
                config.address()
            );
            Err(Error::new(ErrorKind::NotFound, message).remedy(remedy).into())
        }
        _ => Ok(()),
    }
}

#[async_trait]
impl Link for Publisher {
    async fn reconnect(&self) -> Result<()> {
        self.close().await
    }

    async fn close(&self) -> Result<()> {
        self.client.disconnect();
        Ok(())
    }
}

#[async_trait]
impl Sink for Publisher {
    fn limits(&self) -> Limits {
        Limits {
            max_messages: MAX_REQUEST_MESSAGES,
            // A second's worth of what the service takes for one key.
            max_bytes: 1_000_000,
            // Every key needs requests of its own, and a connection has about 100 streams.
            max_in_flight: 32,
            order: if self.ordering { Order::KeyPerBatch } else { Order::AsSent },
        }
    }

    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        let key = self.ordering_key(record.key).len();
        let encoded = encode(record, self.rules())?;
        let framing = MESSAGE_FRAMING + ATTRIBUTE_FRAMING * encoded.attributes.len();
        let size = encoded.size() + key + framing;
        if size > self.room {
            let message = format!(
                "the message needs a request of {} bytes, and Pub/Sub's limit is 10 MB \
                 ({MAX_REQUEST_BYTES} bytes)",
                size + (MAX_REQUEST_BYTES - self.room)
            );
            return Err(Error::new(ErrorKind::TooLarge, message)
                .remedy("Split it, or store it elsewhere and send its address"));
        }
        Ok(size)
    }

    /// One message that breaks the topic's schema fails its whole request, which then stores nothing.
    async fn send(&self, batch: &Batch, _context: &SendContext<'_>) -> Result<Outcomes> {
        let values = batch.parts().values.data();
        let messages: Result<_> = batch.iter().map(|record| self.message(record, values)).collect();
        self.publish(messages?).await?;
        Ok(Outcomes::all(batch.len(), Fate::Stored(None)))
    }
}
