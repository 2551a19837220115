//! Requests about topics, offsets and groups. librdkafka copies each request as it is made.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::list::{self, Entry};
use super::queue::{Event, Queue};
use super::{Client, Failure, Outcome, Owned, Reason, c_string, slice, sys, text};

/// A topic as the cluster describes it.
#[derive(Clone, Debug)]
pub struct TopicDescription {
    /// New each time that a topic of this name is created. Zero on brokers before 2.8.
    pub id: u128,
    /// The brokers with a current copy of each partition.
    pub in_sync: Vec<Vec<i32>>,
    pub replicas: usize,
}

/// The settings of a topic to create. The broker's defaults apply to what is unset.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub settings: BTreeMap<String, String>,
}

/// A live member of a group.
#[derive(Debug)]
pub struct Member {
    pub id: String,
    pub host: String,
    pub holds: Vec<Entry>,
}

/// Which offset of a partition to find.
#[derive(Clone, Copy, Debug)]
pub enum Offsets {
    Oldest,
    /// The end, or the start of the first open transaction.
    Stable,
    End,
    /// That of the first message from this Unix time in milliseconds on, or -1.
    Since(i64),
}

type Options = *mut sys::rd_kafka_AdminOptions_t;

/// A request that has been made.
struct Call(Queue);

impl Call {
    async fn answer(self) -> Outcome<Event> {
        let event = self.0.next().await;
        event.check().map(|()| event)
    }
}

/// The array that `get` finds in `owner`.
///
/// # Safety
/// `owner` is of the kind that `get` reads, and outlives the result.
unsafe fn items<'a, O, T>(
    get: unsafe extern "C" fn(*const O, *mut usize) -> *mut *const T,
    owner: *const O,
) -> &'a [*const T] {
    let mut count = 0;
    // SAFETY: as the caller promises.
    unsafe {
        let array = get(owner, &mut count);
        slice(array, count).unwrap_or_default()
    }
}

/// # Safety
/// The results are valid.
unsafe fn check_topics(results: &[*const sys::rd_kafka_topic_result_t]) -> Outcome<()> {
    // SAFETY: as the caller promises.
    results.iter().try_for_each(|&result| unsafe {
        Failure::check_with(sys::rd_kafka_topic_result_error(result), || {
            text(sys::rd_kafka_topic_result_error_string(result))
        })
    })
}

/// # Safety
/// The results are valid.
unsafe fn group_entries(results: &[*const sys::rd_kafka_group_result_t]) -> Outcome<Vec<Entry>> {
    let mut entries = Vec::new();
    for &result in results {
        // SAFETY: as the caller promises.
        unsafe {
            Failure::check_borrowed(sys::rd_kafka_group_result_error(result))?;
            entries.extend(list::read(sys::rd_kafka_group_result_partitions(result))?);
        }
    }
    Ok(entries)
}

impl Client {
    /// How long a request may take. Two fit into the wait for a broker at start.
    pub const TIMEOUT: Duration = Duration::from_secs(7);

    fn call(
        self: &Arc<Self>,
        request: impl FnOnce(*mut sys::rd_kafka_t, Options, *mut sys::rd_kafka_queue_t) -> Outcome<()>,
    ) -> Outcome<Call> {
        let (queue, mut reason) = (Queue::new(self), Reason::new());
        // SAFETY: the options are ours.
        let options = unsafe {
            let any = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let options = sys::rd_kafka_AdminOptions_new(self.ptr(), any);
            let options = Owned::made(options, sys::rd_kafka_AdminOptions_destroy);
            for set in [
                sys::rd_kafka_AdminOptions_set_request_timeout,
                sys::rd_kafka_AdminOptions_set_operation_timeout,
            ] {
                let timeout = Self::TIMEOUT.as_millis() as c_int;
                Failure::check(set(options.ptr(), timeout, reason.ptr(), Reason::SIZE))?;
            }
            options
        };
        request(self.ptr(), options.ptr(), queue.ptr())?;
        Ok(Call(queue))
    }

    pub async fn cluster_id(self: Arc<Self>) -> Outcome<String> {
        // SAFETY: the pointers are live.
        let call = self.call(|client, options, queue| unsafe {
            sys::rd_kafka_DescribeCluster(client, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request.
        Ok(unsafe { text(sys::rd_kafka_DescribeCluster_result_cluster_id(event.ptr())) })
    }

    /// Asks `broker`, or any. It never creates the topic.
    pub async fn describe_topic(
        self: Arc<Self>,
        name: &str,
        broker: Option<i32>,
    ) -> Outcome<TopicDescription> {
        // SAFETY: the pointers are live, and the collection is ours.
        let call = self.call(|client, options, queue| unsafe {
            if let Some(id) = broker {
                let mut reason = Reason::new();
                sys::rd_kafka_AdminOptions_set_broker(options, id, reason.ptr(), Reason::SIZE);
            }
            let name = c_string(name)?;
            let names = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
            let names = Owned::made(names, sys::rd_kafka_TopicCollection_destroy);
            sys::rd_kafka_DescribeTopics(client, names.ptr(), options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request, and owns all that is read.
        unsafe {
            let &[topic] = items(sys::rd_kafka_DescribeTopics_result_topics, event.ptr()) else {
                return Err(Failure::new(super::Code::Partial, "the answer leaves the topic out"));
            };
            Failure::check_borrowed(sys::rd_kafka_TopicDescription_error(topic))?;
            let id = sys::rd_kafka_TopicDescription_topic_id(topic);
            let high = sys::rd_kafka_Uuid_most_significant_bits(id) as u64;
            let low = sys::rd_kafka_Uuid_least_significant_bits(id) as u64;
            let partitions = items(sys::rd_kafka_TopicDescription_partitions, topic);
            let brokers = |get, partition| {
                items(get, partition).iter().map(|&node| sys::rd_kafka_Node_id(node)).collect()
            };
            let in_sync = |&partition| brokers(sys::rd_kafka_TopicPartitionInfo_isr, partition);
            let replicas = |&first| items(sys::rd_kafka_TopicPartitionInfo_replicas, first).len();
            Ok(TopicDescription {
                id: u128::from(high) << 64 | u128::from(low),
                in_sync: partitions.iter().map(in_sync).collect(),
                replicas: partitions.first().map_or(0, replicas),
            })
        }
    }

    /// A topic's settings, defaults included.
    pub async fn topic_settings(self: Arc<Self>, name: &str) -> Outcome<BTreeMap<String, String>> {
        // SAFETY: the pointers are live, and the resource is ours.
        let call = self.call(|client, options, queue| unsafe {
            let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let resource = sys::rd_kafka_ConfigResource_new(kind, c_string(name)?.as_ptr());
            let resource = Owned::made(resource, sys::rd_kafka_ConfigResource_destroy);
            sys::rd_kafka_DescribeConfigs(client, &mut resource.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        let mut settings = BTreeMap::new();
        // SAFETY: the event answers that request, and owns all that is read.
        unsafe {
            for &resource in items(sys::rd_kafka_DescribeConfigs_result_resources, event.ptr()) {
                Failure::check(sys::rd_kafka_ConfigResource_error(resource))?;
                for &entry in items(sys::rd_kafka_ConfigResource_configs, resource) {
                    let name = text(sys::rd_kafka_ConfigEntry_name(entry));
                    settings.insert(name, text(sys::rd_kafka_ConfigEntry_value(entry)));
                }
            }
        }
        Ok(settings)
    }

    pub async fn create_topic(self: Arc<Self>, name: &str, new: &NewTopic) -> Outcome<()> {
        // SAFETY: the pointers are live, and the request is ours.
        let call = self.call(|client, options, queue| unsafe {
            let mut reason = Reason::new();
            let topic = sys::rd_kafka_NewTopic_new(
                c_string(name)?.as_ptr(),
                new.partitions.unwrap_or(-1),
                new.replicas.unwrap_or(-1).into(),
                reason.ptr(),
                Reason::SIZE,
            );
            let topic = Owned::new(topic, sys::rd_kafka_NewTopic_destroy)
                .ok_or_else(|| Failure::new(super::Code::InvalidArgument, reason.text()))?;
            for (name, value) in &new.settings {
                let (name, value) = (c_string(name)?, c_string(value)?);
                sys::rd_kafka_NewTopic_set_config(topic.ptr(), name.as_ptr(), value.as_ptr());
            }
            sys::rd_kafka_CreateTopics(client, &mut topic.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request.
        unsafe { check_topics(items(sys::rd_kafka_CreateTopics_result_topics, event.ptr())) }
    }

    pub async fn delete_topic(self: Arc<Self>, name: &str) -> Outcome<()> {
        // SAFETY: the pointers are live, and the request is ours.
        let call = self.call(|client, options, queue| unsafe {
            let topic = sys::rd_kafka_DeleteTopic_new(c_string(name)?.as_ptr());
            let topic = Owned::made(topic, sys::rd_kafka_DeleteTopic_destroy);
            sys::rd_kafka_DeleteTopics(client, &mut topic.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request.
        unsafe { check_topics(items(sys::rd_kafka_DeleteTopics_result_topics, event.ptr())) }
    }

    /// Finds an offset in each of these partitions.
    pub async fn offsets(
        self: Arc<Self>,
        mut partitions: Vec<Entry>,
        which: Offsets,
    ) -> Outcome<Vec<Entry>> {
        use sys::rd_kafka_IsolationLevel_t::*;
        let (offset, isolation) = match which {
            Offsets::Oldest => (-2, RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
            Offsets::Stable => (-1, RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
            Offsets::End => (-1, RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            Offsets::Since(millis) => (millis.max(0), RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
        };
        partitions.iter_mut().for_each(|entry| entry.offset = offset);
        // SAFETY: the pointers are live.
        let call = self.call(|client, options, queue| unsafe {
            Failure::check_owned(sys::rd_kafka_AdminOptions_set_isolation_level(
                options, isolation,
            ))?;
            sys::rd_kafka_ListOffsets(client, list::build(&partitions)?.ptr(), options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request, and owns all that is read.
        unsafe {
            (items(sys::rd_kafka_ListOffsets_result_infos, event.ptr()).iter())
                .map(|&info| &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info))
                .map(|element| list::read_one(element))
                .collect()
        }
    }

    /// Removes the messages before these offsets.
    pub async fn delete_records(self: Arc<Self>, before: &[Entry]) -> Outcome<()> {
        // SAFETY: the pointers are live, and the request is ours.
        let call = self.call(|client, options, queue| unsafe {
            let request = sys::rd_kafka_DeleteRecords_new(list::build(before)?.ptr());
            let request = Owned::made(request, sys::rd_kafka_DeleteRecords_destroy);
            sys::rd_kafka_DeleteRecords(client, &mut request.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request.
        unsafe { list::read(sys::rd_kafka_DeleteRecords_result_offsets(event.ptr())) }.map(drop)
    }

    pub async fn group_names(self: Arc<Self>) -> Outcome<Vec<String>> {
        // SAFETY: the pointers are live.
        let call = self.call(|client, options, queue| unsafe {
            sys::rd_kafka_ListConsumerGroups(client, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request, and owns all that is read.
        unsafe {
            for &error in items(sys::rd_kafka_ListConsumerGroups_result_errors, event.ptr()) {
                Failure::check_borrowed(error)?;
            }
            Ok((items(sys::rd_kafka_ListConsumerGroups_result_valid, event.ptr()).iter())
                .map(|&group| text(sys::rd_kafka_ConsumerGroupListing_group_id(group)))
                .collect())
        }
    }

    pub async fn members(self: Arc<Self>, group: &str) -> Outcome<Vec<Member>> {
        // SAFETY: the pointers are live.
        let call = self.call(|client, options, queue| unsafe {
            let group = c_string(group)?;
            sys::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        let mut members = Vec::new();
        // SAFETY: the event answers that request, and owns all that is read.
        unsafe {
            for &group in items(sys::rd_kafka_DescribeConsumerGroups_result_groups, event.ptr()) {
                Failure::check_borrowed(sys::rd_kafka_ConsumerGroupDescription_error(group))?;
                for index in 0..sys::rd_kafka_ConsumerGroupDescription_member_count(group) {
                    let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                    let assignment = sys::rd_kafka_MemberDescription_assignment(member);
                    members.push(Member {
                        id: text(sys::rd_kafka_MemberDescription_consumer_id(member)),
                        host: text(sys::rd_kafka_MemberDescription_host(member)),
                        holds: list::read(sys::rd_kafka_MemberAssignment_partitions(assignment))?,
                    });
                }
            }
        }
        Ok(members)
    }

    /// A group's commits, on every topic.
    ///
    /// # Panics
    /// If the client names no group of its own, which librdkafka takes for granted on an error.
    pub async fn commits(self: Arc<Self>, group: &str) -> Outcome<Vec<Entry>> {
        assert!(self.has_group(), "commits are read by a client that names a group");
        // SAFETY: the pointers are live, and the request is ours.
        let call = self.call(|client, options, queue| unsafe {
            Failure::check_owned(sys::rd_kafka_AdminOptions_set_require_stable_offsets(
                options, 1,
            ))?;
            let group = c_string(group)?;
            let request = sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), ptr::null());
            let request = Owned::made(request, sys::rd_kafka_ListConsumerGroupOffsets_destroy);
            sys::rd_kafka_ListConsumerGroupOffsets(client, &mut request.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        // SAFETY: the event answers that request.
        let entries = unsafe {
            group_entries(items(sys::rd_kafka_ListConsumerGroupOffsets_result_groups, event.ptr()))
        };
        Ok(entries?.into_iter().filter(|entry| entry.offset >= 0).collect())
    }

    /// Replaces commits of a group that has no members.
    pub async fn set_commits(self: Arc<Self>, group: &str, offsets: &[Entry]) -> Outcome<()> {
        // SAFETY: the pointers are live, and the request is ours.
        let call = self.call(|client, options, queue| unsafe {
            let (group, list) = (c_string(group)?, list::build(offsets)?);
            let request = sys::rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            let request = Owned::made(request, sys::rd_kafka_AlterConsumerGroupOffsets_destroy);
            sys::rd_kafka_AlterConsumerGroupOffsets(client, &mut request.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        let groups = sys::rd_kafka_AlterConsumerGroupOffsets_result_groups;
        // SAFETY: the event answers that request.
        unsafe { group_entries(items(groups, event.ptr())) }.map(drop)
    }

    pub async fn delete_commits(self: Arc<Self>, group: &str, partitions: &[Entry]) -> Outcome<()> {
        // SAFETY: the pointers are live, and the request is ours.
        let call = self.call(|client, options, queue| unsafe {
            let (group, list) = (c_string(group)?, list::build(partitions)?);
            let request = sys::rd_kafka_DeleteConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            let request = Owned::made(request, sys::rd_kafka_DeleteConsumerGroupOffsets_destroy);
            sys::rd_kafka_DeleteConsumerGroupOffsets(client, &mut request.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        let groups = sys::rd_kafka_DeleteConsumerGroupOffsets_result_groups;
        // SAFETY: the event answers that request.
        unsafe { group_entries(items(groups, event.ptr())) }.map(drop)
    }

    pub async fn delete_group(self: Arc<Self>, group: &str) -> Outcome<()> {
        // SAFETY: the pointers are live, and the request is ours.
        let call = self.call(|client, options, queue| unsafe {
            let request = sys::rd_kafka_DeleteGroup_new(c_string(group)?.as_ptr());
            let request = Owned::made(request, sys::rd_kafka_DeleteGroup_destroy);
            sys::rd_kafka_DeleteGroups(client, &mut request.ptr(), 1, options, queue);
            Ok(())
        })?;
        let event = call.answer().await?;
        let groups = sys::rd_kafka_DeleteGroups_result_groups;
        // SAFETY: the event answers that request.
        unsafe { group_entries(items(groups, event.ptr())) }.map(drop)
    }
}
