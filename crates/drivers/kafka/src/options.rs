//! Which of librdkafka's properties a user may set.

use ackline_core::{Error, Result};

use crate::ffi::{self, Code};

/// Properties that the delivery promise rests on.
struct Guard {
    names: &'static [&'static str],
    /// The values that agree with what ackline does, as a file shared with other clients may hold.
    agreeing: &'static [&'static str],
    reason: &'static str,
    remedy: &'static str,
}

const ON: &[&str] = &["true", "t", "1"];
const OFF: &[&str] = &["false", "f", "0"];
const LEAVE_OUT: &str = "Leave the option out";

const GUARDS: &[Guard] = &[
    Guard {
        names: &["acks", "request.required.acks"],
        agreeing: &["all", "-1"],
        reason: "a write that not every in-sync copy has can be lost after it is confirmed",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["enable.idempotence", "enable.gapless.guarantee"],
        agreeing: ON,
        reason: "without it, a retry or a failure can put a key's messages out of order",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["queuing.strategy"],
        agreeing: &["fifo"],
        reason: "it puts a key's messages out of order",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &[
            "message.timeout.ms",
            "delivery.timeout.ms",
            "retries",
            "message.send.max.retries",
        ],
        agreeing: &[],
        reason: "librdkafka would give up on one message and go on with later ones of its key",
        remedy: "Set the writer's timeout (--timeout) instead",
    },
    Guard {
        names: &["queue.buffering.max.messages", "queue.buffering.max.kbytes"],
        agreeing: &[],
        reason: "a full queue would fail messages, where the writer's own buffer makes them wait",
        remedy: "Set the size of the writer's buffer instead",
    },
    Guard {
        names: &["delivery.report.only.error"],
        agreeing: OFF,
        reason: "only its delivery report confirms a message",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["transactional.id"],
        agreeing: &[],
        reason: "ackline commits no transactions, so no reader would see what it wrote",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store"],
        agreeing: OFF,
        reason: "it commits messages that nobody has acked",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["auto.offset.reset"],
        agreeing: &["error", "earliest", "smallest", "beginning"],
        reason: "it skips messages in silence when a group's offset is missing or out of range",
        remedy: "Give a new group a start point (--from latest) instead",
    },
    Guard {
        names: &["isolation.level"],
        agreeing: &["read_committed"],
        reason: "it shows the messages of aborted transactions",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["enable.partition.eof"],
        agreeing: ON,
        reason: "reading to the end would never finish on a compacted topic",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["group.id"],
        agreeing: &[],
        reason: "a reader with no group would join that one and hold its partitions",
        remedy: "Name the group in the reader's own options (-g) instead",
    },
    Guard {
        names: &["allow.auto.create.topics"],
        agreeing: OFF,
        reason: "a mistyped name would become a topic that nobody reads",
        remedy: "Make topics with `ackline create`",
    },
    Guard {
        names: &["test.mock.num.brokers"],
        agreeing: &[],
        reason: "writes would be confirmed by a cluster that exists only in memory",
        remedy: LEAVE_OUT,
    },
    Guard {
        names: &["enabled_events", "log.queue", "topic.blacklist"],
        agreeing: &[],
        reason: "it hides results and errors from ackline",
        remedy: LEAVE_OUT,
    },
];

/// Whether to pass a property on to librdkafka. One that only repeats what ackline sets is not.
pub fn admit(name: &str, value: &str) -> Result<bool> {
    // librdkafka takes a topic's properties with this prefix too.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    let guards = |guard: &&Guard| guard.names.contains(&name) || guard.names.contains(&bare);
    if let Some(guard) = GUARDS.iter().find(guards) {
        if guard.agreeing.iter().any(|agreeing| agreeing.eq_ignore_ascii_case(value.trim())) {
            return Ok(false);
        }
        let text = format!("option `{name}` is refused: {}", guard.reason);
        return Err(Error::usage(text).remedy(guard.remedy));
    }
    match ffi::check_setting(name, value) {
        Ok(()) => Ok(true),
        Err(failure) if failure.code == Code::NoEnt => {
            Err(Error::usage(format!("unknown option `{name}`")).remedy(
                "Kafka's options are librdkafka's properties, whose names can differ from the \
                 Java client's",
            ))
        }
        Err(failure) => Err(Error::usage(format!("option `{name}`: {}", failure.text))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_guard_names_a_real_property_and_holds_under_the_topic_prefix() {
        for guard in GUARDS {
            for name in guard.names {
                let known = ffi::check_setting(name, "7").err().map(|failure| failure.code);
                assert_ne!(known, Some(Code::NoEnt), "{name}");
                for spelling in [name.to_string(), format!("topic.{name}")] {
                    let error = admit(&spelling, "7").unwrap_err();
                    assert!(error.message().contains(guard.reason), "{error}");
                }
                for value in guard.agreeing {
                    assert!(!admit(name, &value.to_uppercase()).unwrap());
                }
            }
        }
    }

    #[test]
    fn a_refusal_never_shows_the_value() {
        for name in
            ["security.protocol", "debug", "linger.ms", "check.crcs", "sasl.jaas.config", "x"]
        {
            let error = admit(name, "all,hunter2").unwrap_err().to_string();
            assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
        }
    }
}
