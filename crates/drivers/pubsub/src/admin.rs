//! Making, finding, describing, moving and removing topics and subscriptions.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use ackline_core::{CreateSpec, Error, ErrorKind, Listing, Result, StreamInfo, Time};
use gcloud_googleapis::pubsub::v1::{
    DeleteSubscriptionRequest, DeleteTopicRequest, ExpirationPolicy, GetSubscriptionRequest,
    GetTopicRequest, ListSubscriptionsRequest, ListTopicSubscriptionsRequest, ListTopicsRequest,
    SeekRequest, Subscription, Topic, seek_request::Target,
};
use tonic::Code;

use crate::{
    client::{Client, rpc},
    config::Config,
    error::{Call, Failure, Role},
    name::{self, DELETED_TOPIC, Kind, Name},
    source::MIN_DEADLINE,
};

const PAGE_SIZE: i32 = 1000;

const RETENTION: RangeInclusive<Duration> =
    Duration::from_secs(600)..=Duration::from_secs(31 * 86_400);

pub struct Admin<'a> {
    config: &'a Config,
    pub client: Client,
}

fn viewing<'a>(action: &'static str, target: &'a Name) -> Call<'a> {
    Call { action, target, role: Role::Viewer }
}

fn editing<'a>(action: &'static str, target: &'a Name) -> Call<'a> {
    Call { action, target, role: Role::Editor }
}

/// Gathers the items of every page. `page` takes a token, and gives items and the next token.
async fn all_pages<T, F>(page: impl Fn(String) -> F) -> Result<Vec<T>, Failure>
where
    F: Future<Output = Result<(Vec<T>, String), Failure>>,
{
    let (mut items, mut token) = page(String::new()).await?;
    while !token.is_empty() {
        let more;
        (more, token) = page(token).await?;
        items.extend(more);
    }
    Ok(items)
}

impl<'a> Admin<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        Ok(Self { config, client: Client::new(config)? })
    }

    pub async fn topic(&self, name: &Name) -> Result<Topic, Failure> {
        let request = GetTopicRequest { topic: name.path() };
        self.client.call(viewing("look up", name), request, rpc!(topics.get_topic)).await
    }

    /// A subscription, which must be to the address's topic if that names one.
    pub async fn subscription(&self, name: &Name) -> Result<Subscription, Failure> {
        let request = GetSubscriptionRequest { subscription: name.path() };
        let get = rpc!(subscriptions.get_subscription);
        let found = self.client.call(viewing("look up", name), request, get).await?;
        match (&self.config.topic, Name::from_path(&found.topic)) {
            (Some(asked), Some(actual)) if !asked.is(&found.topic) => {
                let address = name::address(&actual, Some(name));
                let error = Error::usage(format!("{name} belongs to {actual}, not to {asked}"));
                Err(error.remedy(format!("Its address is {address}")).into())
            }
            _ => Ok(found),
        }
    }

    /// The full names of a topic's subscriptions.
    pub async fn subscriptions_of(&self, topic: &Name) -> Result<Vec<String>, Failure> {
        all_pages(|page_token| async move {
            let request = ListTopicSubscriptionsRequest {
                topic: topic.path(),
                page_size: PAGE_SIZE,
                page_token,
            };
            let call = viewing("list the subscriptions of", topic);
            let page =
                self.client.call(call, request, rpc!(topics.list_topic_subscriptions)).await?;
            Ok((page.subscriptions, page.next_page_token))
        })
        .await
    }

    pub async fn list(&self) -> Result<Vec<Listing>> {
        let project = &self.config.project;
        let topics = all_pages(|page_token| async move {
            let request =
                ListTopicsRequest { project: project.path(), page_size: PAGE_SIZE, page_token };
            let call = viewing("list the topics of", project);
            let page = self.client.call(call, request, rpc!(topics.list_topics)).await?;
            Ok((page.topics, page.next_page_token))
        });
        let subscriptions = all_pages(|page_token| async move {
            let request = ListSubscriptionsRequest {
                project: project.path(),
                page_size: PAGE_SIZE,
                page_token,
            };
            let call = viewing("list the subscriptions of", project);
            let page =
                self.client.call(call, request, rpc!(subscriptions.list_subscriptions)).await?;
            Ok((page.subscriptions, page.next_page_token))
        });
        let (topics, subscriptions) = tokio::try_join!(topics, subscriptions)?;
        let topics = topics.iter().map(|topic| self.listing(&topic.name, None));
        let subscriptions = subscriptions.iter().map(|s| self.listing(&s.topic, Some(&s.name)));
        let mut listings: Vec<_> = topics.chain(subscriptions).collect();
        listings.sort_by(|a, b| a.address.split('?').cmp(b.address.split('?')));
        Ok(listings)
    }

    fn listing(&self, topic: &str, subscription: Option<&str>) -> Listing {
        let (topic, name) = (Name::from_path(topic), subscription.and_then(Name::from_path));
        Listing {
            address: name::address(topic.as_ref().unwrap_or(&self.config.project), name.as_ref()),
            kind: if name.is_some() { Kind::Subscription } else { Kind::Topic }.word(),
            ..Listing::default()
        }
    }

    pub async fn info(&self) -> Result<StreamInfo> {
        let mut details = BTreeMap::new();
        let mut tell = |name: &str, value: String| {
            if !value.is_empty() {
                details.insert(name.to_owned(), value);
            }
        };
        let listing = if let Some(name) = &self.config.subscription {
            let found = self.subscription(name).await?;
            let lease =
                prost_types::Duration { seconds: found.ack_deadline_seconds.into(), nanos: 0 };
            tell(
                "topic",
                if found.topic == DELETED_TOPIC { "deleted" } else { &found.topic }.into(),
            );
            tell("delivery", if found.detached { "detached" } else { delivery(&found) }.into());
            tell("lease", span(lease));
            tell("ordering", found.enable_message_ordering.to_string());
            tell("exactly_once", found.enable_exactly_once_delivery.to_string());
            tell("retention", found.message_retention_duration.map(span).unwrap_or_default());
            tell("keeps_acked", found.retain_acked_messages.to_string());
            tell(
                "topic_retention",
                found.topic_message_retention_duration.map(span).unwrap_or_default(),
            );
            tell("filter", found.filter);
            if let Some(ExpirationPolicy { ttl }) = found.expiration_policy {
                tell(
                    "expires",
                    ttl.map_or("never".into(), |ttl| format!("after {} unused", span(ttl))),
                );
            }
            if let Some(policy) = found.dead_letter_policy {
                tell("dead_letter_topic", policy.dead_letter_topic);
                tell("max_delivery_attempts", policy.max_delivery_attempts.to_string());
            }
            self.listing(&found.topic, Some(&found.name))
        } else {
            let name = self.config.topic()?;
            let found = self.topic(name).await?;
            let subscriptions = short_names(self.subscriptions_of(name).await?, name);
            tell(
                "subscriptions",
                if subscriptions.is_empty() { "none".into() } else { subscriptions },
            );
            tell("retention", found.message_retention_duration.map_or("none".into(), span));
            tell(
                "schema",
                found.schema_settings.map(|settings| settings.schema).unwrap_or_default(),
            );
            self.listing(&found.name, None)
        };
        Ok(StreamInfo { listing, details, ..StreamInfo::default() })
    }

    /// Makes the topic, or the subscription along with its topic if that is missing.
    pub async fn create(&self, spec: &CreateSpec) -> Result<()> {
        let (topic, retention) = (self.config.topic()?, retention(spec)?);
        let Some(name) = &self.config.subscription else {
            if self.config.exactly_once || self.config.lease.is_some() {
                return Err(Error::usage(
                    "`lease` and `exactly_once` are settings of a subscription",
                )
                .remedy("Add ?subscription=NAME to the address"));
            }
            return Ok(self.create_topic(topic, retention).await?);
        };
        let subscription = Subscription {
            name: name.path(),
            topic: topic.path(),
            ack_deadline_seconds: self.config.lease.unwrap_or_default().max(MIN_DEADLINE).as_secs()
                as i32,
            enable_message_ordering: self.config.ordering,
            enable_exactly_once_delivery: self.config.exactly_once,
            message_retention_duration: retention,
            retain_acked_messages: retention.is_some(),
            // By default the service deletes a subscription after 31 days without a reader.
            expiration_policy: Some(ExpirationPolicy { ttl: None }),
            ..Subscription::default()
        };
        let create = || {
            let create = rpc!(subscriptions.create_subscription);
            self.client.call(editing("create", name), subscription.clone(), create)
        };
        // In this order, a user who may only subscribe to another's topic needs no right to make it.
        match create().await {
            Err(failure) if failure.code() == Some(Code::NotFound) => {}
            result => return Ok(result.map(drop)?),
        }
        match self.create_topic(topic, None).await {
            Err(failure) if failure.code() != Some(Code::AlreadyExists) => Err(failure.error),
            _ => Ok(create().await.map(drop)?),
        }
    }

    async fn create_topic(
        &self,
        name: &Name,
        retention: Option<prost_types::Duration>,
    ) -> Result<(), Failure> {
        let topic =
            Topic { name: name.path(), message_retention_duration: retention, ..Topic::default() };
        self.client.call(editing("create", name), topic, rpc!(topics.create_topic)).await.map(drop)
    }

    /// Removes the subscription if the address names one, and otherwise the topic.
    pub async fn delete(&self) -> Result<()> {
        if let Some(name) = &self.config.subscription {
            self.subscription_if_allowed(name).await?;
            let request = DeleteSubscriptionRequest { subscription: name.path() };
            let delete = rpc!(subscriptions.delete_subscription);
            return Ok(self.client.call(editing("delete", name), request, delete).await?);
        }
        let name = self.config.topic()?;
        let left = short_names(self.subscriptions_of(name).await.unwrap_or_default(), name);
        let request = DeleteTopicRequest { topic: name.path() };
        self.client.call(editing("delete", name), request, rpc!(topics.delete_topic)).await?;
        if !left.is_empty() {
            tracing::warn!("the topic's subscriptions remain, with their unacked messages: {left}");
        }
        Ok(())
    }

    /// `None` if the account may not look it up, as with the subscriber role alone.
    pub async fn subscription_if_allowed(&self, name: &Name) -> Result<Option<Subscription>> {
        match self.subscription(name).await {
            Err(failure) if failure.code() == Some(Code::PermissionDenied) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    pub async fn seek(&self, time: Time) -> Result<()> {
        let name = self.config.subscription()?;
        let found = self.subscription_if_allowed(name).await?;
        // Nothing was published before 1970, and not every server takes such a time.
        let nanos = time.nanos().max(1_000_000_000);
        let (seconds, nanos) = (nanos / 1_000_000_000, (nanos % 1_000_000_000) as i32);
        let target = Some(Target::Time(prost_types::Timestamp { seconds, nanos }));
        let request = SeekRequest { subscription: name.path(), target };
        let call = Call { action: "seek", target: name, role: Role::Subscriber };
        let sought = self.client.call(call, request, rpc!(subscriptions.seek)).await;
        sought.map_err(|Failure { error, .. }| match error.kind() {
            ErrorKind::Unsupported if self.config.is_emulator() => error.remedy(
                "The emulator cannot seek an ordered subscription, so create it with ordering=false",
            ),
            _ => error,
        })?;
        if time.nanos() < Time::now().nanos() - 1_000_000_000
            && let Some(found) = found.filter(|found| !found.retain_acked_messages)
            && let Some(topic) = Name::from_path(&found.topic)
            && self.topic(&topic).await.is_ok_and(|t| t.message_retention_duration.is_none())
        {
            tracing::warn!(
                "{name} does not keep acked messages, so only unacked ones will come. Retention on \
                 the subscription or its topic keeps them"
            );
        }
        Ok(())
    }
}

fn retention(spec: &CreateSpec) -> Result<Option<prost_types::Duration>> {
    if spec.shards.is_some() {
        return Err(Error::unsupported("Pub/Sub has no shards").remedy("Leave their number out"));
    }
    if spec.retention.max_bytes.is_some() {
        return Err(
            Error::unsupported("Pub/Sub cannot keep messages by size").remedy("Give an age")
        );
    }
    match spec.retention.max_age {
        Some(age) if !RETENTION.contains(&age) => {
            Err(Error::usage("Pub/Sub keeps messages for between 10 minutes and 31 days"))
        }
        age => Ok(age.and_then(|age| age.try_into().ok())),
    }
}

/// How a subscription's messages leave it.
pub fn delivery(subscription: &Subscription) -> &'static str {
    let Subscription { push_config, bigquery_config, cloud_storage_config, .. } = subscription;
    if push_config.as_ref().is_some_and(|push| !push.push_endpoint.is_empty()) {
        "push"
    } else if bigquery_config.as_ref().is_some_and(|export| !export.table.is_empty()) {
        "export to BigQuery"
    } else if cloud_storage_config.as_ref().is_some_and(|export| !export.bucket.is_empty()) {
        "export to Cloud Storage"
    } else {
        "pull"
    }
}

fn short_names(mut paths: Vec<String>, topic: &Name) -> String {
    paths.sort();
    paths.join(", ").replace(&format!("projects/{}/subscriptions/", topic.project), "")
}

fn span(duration: prost_types::Duration) -> String {
    ackline_core::show_seconds(duration.seconds.unsigned_abs())
}
