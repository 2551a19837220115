//! Sends batches to a queue or a topic.

use std::{collections::HashMap, time::Duration};

use ackline_attributes::{Rules, encode};
use ackline_core::{
    Batch, Error, ErrorKind, Fate, Limits, Link, Order, Outcomes, RecordRef, Result, SendContext,
    Sink, async_trait,
};
use aws_sdk_sns::types as sns;
use aws_sdk_sqs::{error::BuildError, types as sqs};

use crate::{
    message::{self, ENTRY_IDS, MAX_ENTRIES, STRING},
    reply::{Failure, failures},
    session::Session,
    target::{Service, is_fifo},
};

/// The most that SQS takes in a request, and in a message unless the queue says less.
pub const SQS_MAX_BYTES: usize = 1 << 20;

/// A request gets a second longer for this many bytes, so that a slow link is not taken for a dead one.
const BYTES_PER_SECOND: usize = 32 << 10;

pub struct BatchSink {
    session: Session,
    service: Service,
    /// The queue's URL or the topic's ARN.
    destination: String,
    fifo: bool,
    rules: Rules,
    max_message_bytes: usize,
}

/// A message as both services take it.
struct Entry {
    id: &'static str,
    body: String,
    attributes: Vec<(String, String)>,
    group: Option<String>,
    dedupe_id: Option<String>,
}

impl BatchSink {
    pub fn new(
        session: Session,
        service: Service,
        destination: String,
        max_message_bytes: usize,
    ) -> Self {
        let fifo = is_fifo(&destination);
        let rules = message::rules(service, fifo);
        Self { session, service, destination, fifo, rules, max_message_bytes }
    }

    fn entry(&self, batch: &Batch, row: usize, context: &SendContext<'_>) -> Result<Entry> {
        let record = batch.get(row);
        let group = self.fifo.then(|| message::group(&record).into_owned());
        let encoded = encode(record, &self.rules)?;
        Ok(Entry {
            id: ENTRY_IDS[row],
            body: String::from_utf8(encoded.body.bytes().into_owned())
                .expect("a body under the rule for text is UTF-8"),
            attributes: (encoded.attributes.into_iter())
                .map(|(name, value)| (name.into_owned(), value.into_owned()))
                .collect(),
            group,
            // Always our own id: one derived from the content would drop a second, equal message.
            dedupe_id: self
                .fifo
                .then(|| format!("{:032x}-{}", context.writer, context.sequences[row])),
        })
    }

    async fn send_to_queue(
        &self,
        entries: Vec<Entry>,
        extra: Duration,
    ) -> Result<Vec<(usize, Error)>> {
        const ACTION: &str = "sqs:SendMessage";
        let count = entries.len();
        let entries = entries.into_iter().map(Entry::for_queue).collect::<Result<_, _>>();
        let request = (self.session.sqs().send_message_batch())
            .queue_url(&self.destination)
            .set_entries(Some(entries.map_err(incomplete)?));
        let reply = self.session.call_slow(ACTION, extra, request.send()).await?;
        let stored = reply.successful().iter().map(|entry| entry.id());
        let failed = reply.failed().iter().map(Failure::from);
        Ok(failures(self.session.describe(ACTION), count, stored, failed))
    }

    async fn send_to_topic(
        &self,
        entries: Vec<Entry>,
        extra: Duration,
    ) -> Result<Vec<(usize, Error)>> {
        const ACTION: &str = "sns:Publish";
        let count = entries.len();
        let entries = entries.into_iter().map(Entry::for_topic).collect::<Result<_, _>>();
        let request = (self.session.sns().publish_batch())
            .topic_arn(&self.destination)
            .set_publish_batch_request_entries(Some(entries.map_err(incomplete)?));
        let reply = self.session.call_slow(ACTION, extra, request.send()).await?;
        let stored = reply.successful().iter().filter_map(|entry| entry.id());
        let failed = reply.failed().iter().map(Failure::from);
        Ok(failures(self.session.describe(ACTION), count, stored, failed))
    }
}

impl Entry {
    fn for_queue(self) -> Result<sqs::SendMessageBatchRequestEntry, BuildError> {
        let value =
            |text| sqs::MessageAttributeValue::builder().data_type(STRING).string_value(text);
        sqs::SendMessageBatchRequestEntry::builder()
            .id(self.id)
            .message_body(self.body)
            .set_message_attributes(attribute_map(self.attributes, |text| value(text).build())?)
            .set_message_group_id(self.group)
            .set_message_deduplication_id(self.dedupe_id)
            .build()
    }

    fn for_topic(self) -> Result<sns::PublishBatchRequestEntry, BuildError> {
        let value =
            |text| sns::MessageAttributeValue::builder().data_type(STRING).string_value(text);
        sns::PublishBatchRequestEntry::builder()
            .id(self.id)
            .message(self.body)
            .set_message_attributes(attribute_map(self.attributes, |text| value(text).build())?)
            .set_message_group_id(self.group)
            .set_message_deduplication_id(self.dedupe_id)
            .build()
    }
}

fn attribute_map<V>(
    attributes: Vec<(String, String)>,
    value: impl Fn(String) -> Result<V, BuildError>,
) -> Result<Option<HashMap<String, V>>, BuildError> {
    if attributes.is_empty() {
        return Ok(None);
    }
    attributes.into_iter().map(|(name, text)| Ok(Some((name, value(text)?)))).collect()
}

pub fn incomplete(error: BuildError) -> Error {
    Error::new(ErrorKind::Other, format!("cannot build a request: {error}"))
}

#[async_trait]
impl Link for BatchSink {
    async fn reconnect(&self) -> Result<()> {
        self.session.disconnect();
        Ok(())
    }
}

#[async_trait]
impl Sink for BatchSink {
    fn limits(&self) -> Limits {
        let config = &self.session.config;
        let (order, max_in_flight) = match (self.fifo, config.strict_order) {
            (true, true) => (Order::MessagePerKey, config.requests),
            (true, false) => (Order::AsSent, 1),
            (false, _) => (Order::AsSent, config.requests),
        };
        let max_bytes = match self.service {
            Service::Sqs => SQS_MAX_BYTES,
            Service::Sns => self.max_message_bytes,
        };
        Limits { max_messages: MAX_ENTRIES, max_bytes, max_in_flight, order }
    }

    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        let encoded = encode(record, &self.rules)?;
        let size = message::size(&encoded);
        if size <= self.max_message_bytes {
            return Ok(size);
        }
        let form = match encoded.body {
            ackline_attributes::Body::Base64(_) => " with its value in base64",
            ackline_attributes::Body::Plain(_) => "",
        };
        let (noun, limit) = (self.service.noun(), self.max_message_bytes);
        let remedy = match limit {
            SQS_MAX_BYTES.. => "Split it, or store the data elsewhere and send its address".into(),
            _ => format!("Split it, or raise the {noun}'s MaximumMessageSize, up to 1 MiB"),
        };
        let message = format!(
            "a message takes {size} bytes{form}, over the {noun}'s MaximumMessageSize of {limit}"
        );
        Err(Error::new(ErrorKind::TooLarge, message).remedy(remedy))
    }

    async fn send(&self, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes> {
        let entries = (0..batch.len()).map(|row| self.entry(batch, row, context));
        let entries = entries.collect::<Result<_>>()?;
        let extra = Duration::from_secs((batch.memory() / BYTES_PER_SECOND) as u64);
        let failed = match self.service {
            Service::Sqs => self.send_to_queue(entries, extra).await?,
            Service::Sns => self.send_to_topic(entries, extra).await?,
        };
        let mut failed = failed.into_iter().peekable();
        let fate = |row| match failed.next_if(|(index, _)| *index == row) {
            Some((_, error)) => Fate::Failed(error),
            None => Fate::Stored(None),
        };
        Ok((0..batch.len()).map(fate).collect())
    }
}
