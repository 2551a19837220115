//! Lists of partitions with offsets, to and from librdkafka's form.

use super::{Failure, Outcome, Owned, c_string, slice, sys, text};

/// A partition, and a place in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub topic: String,
    pub partition: u32,
    /// Negative for none.
    pub offset: i64,
    /// The leader epoch of the message before the offset, where a request states it.
    pub epoch: Option<i32>,
}

pub(super) type List = Owned<sys::rd_kafka_topic_partition_list_t>;

pub(super) fn build(entries: &[Entry]) -> Outcome<List> {
    // SAFETY: the list is ours, copies the name, and returns its own new element.
    unsafe {
        let list = sys::rd_kafka_topic_partition_list_new(entries.len() as i32);
        let list = Owned::made(list, sys::rd_kafka_topic_partition_list_destroy);
        for entry in entries {
            let (topic, partition) = (c_string(&entry.topic)?, entry.partition as i32);
            let added =
                sys::rd_kafka_topic_partition_list_add(list.ptr(), topic.as_ptr(), partition);
            (*added).offset = entry.offset;
            if let Some(epoch) = entry.epoch {
                sys::rd_kafka_topic_partition_set_leader_epoch(added, epoch);
            }
        }
        Ok(list)
    }
}

/// Copies a list. A call that succeeds as a whole can still fail for a partition, which fails this.
///
/// # Safety
/// `list` is null or valid.
pub(super) unsafe fn read(
    list: *const sys::rd_kafka_topic_partition_list_t,
) -> Outcome<Vec<Entry>> {
    // SAFETY: as the caller promises.
    unsafe {
        let elements = list.as_ref().and_then(|list| slice(list.elems, list.cnt as usize));
        elements.unwrap_or_default().iter().map(|element| read_one(element)).collect()
    }
}

/// # Safety
/// `element` is librdkafka's.
pub(super) unsafe fn read_one(element: &sys::rd_kafka_topic_partition_t) -> Outcome<Entry> {
    // SAFETY: the topic is a C string.
    let (topic, partition) = (unsafe { text(element.topic) }, element.partition as u32);
    Failure::check(element.err).map_err(|failure| {
        Failure::new(failure.code, format!("{} (partition {partition} of {topic})", failure.text))
    })?;
    Ok(Entry { topic, partition, offset: element.offset, epoch: None })
}
