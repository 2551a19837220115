//! What librdkafka's errors mean to the engine and to a user.

use ackline_core::{Error, ErrorKind};

use crate::ffi::{Code, Failure};

/// A failure that is not known to pass by itself is permanent.
pub fn classify(failure: &Failure) -> Error {
    use {Code::*, ErrorKind as Kind};
    let text = plain(&failure.text);
    let error = |kind, what: &str| Error::new(kind, format!("{what}: {text}"));
    match failure.code {
        // A connection that breaks during a handshake is reported as that handshake's failure.
        Authentication | SSL if is_cut_short(text) => unreachable(text),
        SSL if text.contains("certificate verify failed") => {
            error(Kind::Denied, "the broker's certificate is not trusted").remedy(
                "Name its authority in ssl.ca.location, and use a host name that it is issued for",
            )
        }
        SSL | AllBrokersDown if refuses_our_certificate(text) => {
            error(Kind::Denied, "the broker refused the client certificate")
                .remedy("Check ssl.certificate.location and ssl.key.location")
        }
        SSL => error(Kind::Denied, "the TLS handshake failed")
            .remedy("Check that security.protocol and the port belong together"),
        Authentication | SaslAuthenticationFailed | UnsupportedSASLMechanism => {
            error(Kind::Denied, "authentication failed")
                .remedy("Check sasl.mechanism, and the user name and password or the token")
        }
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            error(Kind::Denied, "permission was refused").remedy("Check the cluster's ACLs")
        }
        AllBrokersDown | BrokerTransportFailure | Resolve | NetworkException => unreachable(text),
        MessageTimedOut => Error::new(Kind::Connection, text)
            .remedy("Check that the brokers are up and that the topic has enough in-sync replicas"),
        OperationTimedOut | TimedOutQueue => error(
            Kind::Connection,
            "no answer from the broker",
        )
        .remedy(
            "Check the host and port, and that the brokers' advertised listeners can be reached",
        ),
        LeaderNotAvailable
        | NotLeaderForPartition
        | RequestTimedOut
        | BrokerNotAvailable
        | ReplicaNotAvailable
        | KafkaStorageError
        | NotEnoughReplicas
        | NotEnoughReplicasAfterAppend
        | FencedLeaderEpoch
        | UnknownLeaderEpoch
        | OffsetNotAvailable
        | NotController
        | UnknownBroker
        | UnknownPartition
        | UnknownTopicId
        | InconsistentTopicId
        | ListenerNotFound
        | PreferredLeaderNotAvailable
        | EligibleLeadersNotAvailable
        | BrokerDestroy
        | DestroyBroker
        | RebootstrapRequired
        | ThrottlingQuotaExceeded
        | Partial
        | Outdated
        | WaitCache
        | Retry => error(Kind::Transient, "the cluster is not ready"),
        // Any exception in the broker, such as a failed read from tiered storage. It can come after
        // a batch was appended.
        Unknown => error(Kind::Transient, "the broker failed").in_doubt(),
        WaitingForCoordinator
        | CoordinatorLoadInProgress
        | CoordinatorNotAvailable
        | NotCoordinator
        | UnstableOffsetCommit
        | RebalanceInProgress
        | IllegalGeneration
        | UnknownMemberId
        | StaleMemberEpoch
        | FencedMemberEpoch
        | AssignmentLost
        | PollExceeded => error(Kind::Transient, "the group is not ready"),
        UnknownTopic | UnknownTopicOrPartition => no_topic(None),
        GroupIdNotFound => Error::new(Kind::NotFound, "the group does not exist"),
        TopicAlreadyExists => Error::new(Kind::Conflict, "the topic exists already"),
        NonEmptyGroup | GroupSubscribedToTopic => has_members(),
        FencedInstanceId | UnreleasedInstanceId => {
            error(Kind::Conflict, "another reader has this group.instance.id")
        }
        InconsistentGroupProtocol => {
            error(Kind::Conflict, "the group's other members assign partitions another way")
                .remedy("Set partition.assignment.strategy to theirs, such as range")
        }
        InvalidSessionTimeout => error(Kind::Usage, "the broker refuses the session timeout")
            .remedy("Set session.timeout.ms to a value that it allows"),
        MessageSizeTooLarge | MessageBatchTooLarge | InvalidMessageSize => {
            error(Kind::TooLarge, "a message is too large")
                .remedy("Raise the topic's max.message.bytes, or send smaller messages")
        }
        InvalidRecord | InvalidDifferentRecord | InvalidTimestamp => {
            error(Kind::Rejected, "the broker refused the batch")
        }
        BadMessage | BadCompression | InvalidMessage => error(Kind::Corrupt, "a batch is damaged"),
        UnsupportedCompressionType => error(Kind::Unsupported, "the broker cannot do this")
            .remedy("Choose another compression.type"),
        InvalidArgument
        | InvalidTopic
        | InvalidGroupId
        | InvalidConfig
        | InvalidPartitions
        | InvalidReplicationFactor
        | InvalidReplicaAssignment
        | PolicyViolation => Error::usage(text),
        UnsupportedFeature | UnsupportedVersion | NotImplemented | TopicDeletionDisabled => {
            error(Kind::Unsupported, "the broker cannot do this")
        }
        _ => Error::new(Kind::Other, text),
    }
}

/// `topic` is given where the address names several.
pub fn no_topic(topic: Option<&str>) -> Error {
    let topic = topic.map_or("the topic".to_owned(), |name| format!("topic {name}"));
    Error::new(ErrorKind::NotFound, format!("{topic} does not exist"))
        .remedy("Check its name, or make it with `ackline create`")
}

pub fn has_members() -> Error {
    Error::new(ErrorKind::Conflict, "the group has members")
        .remedy("Stop its readers first. One that was killed counts until its session times out")
}

fn unreachable(text: &str) -> Error {
    let remedy = if text.contains("Failed to resolve") {
        "Check the host name"
    } else if text.contains("Connection refused") {
        "Check the host and port, and that the broker is running"
    } else {
        "Check the host and port, and that security.protocol is what that port expects"
    };
    Error::new(ErrorKind::Connection, format!("cannot reach a broker: {text}")).remedy(remedy)
}

fn is_cut_short(text: &str) -> bool {
    ["Broker transport failure", "Timed out", "Disconnected", "Connection reset", "unexpected eof"]
        .iter()
        .any(|sign| text.contains(sign))
        && !refuses_our_certificate(text)
}

fn refuses_our_certificate(text: &str) -> bool {
    text.contains("alert") && (text.contains("certificate") || text.contains("unknown ca"))
}

/// librdkafka's text without the name of its thread, its timing and its state.
pub fn plain(text: &str) -> &str {
    let text =
        text.strip_prefix("[thrd:").and_then(|rest| rest.split_once("]: ")).map_or(text, |x| x.1);
    text.rsplit_once(" (after ").map_or(text, |(cause, _)| cause).trim_end_matches(['.', ' '])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(code: Code, text: &str) -> ErrorKind {
        classify(&Failure::new(code, text)).kind()
    }

    #[test]
    fn a_handshake_that_is_cut_short_is_tried_again_and_one_that_is_refused_is_not() {
        let cut = "SASL SCRAM-SHA-256 mechanism handshake failed: Local: Broker transport failure";
        assert_eq!(kind(Code::Authentication, cut), ErrorKind::Connection);
        assert_eq!(kind(Code::Authentication, "invalid credentials"), ErrorKind::Denied);
        assert_eq!(kind(Code::SSL, "SSL handshake failed: Disconnected"), ErrorKind::Connection);
        assert_eq!(kind(Code::SSL, "sslv3 alert bad certificate"), ErrorKind::Denied);
    }

    #[test]
    fn an_unknown_failure_is_permanent() {
        assert_eq!(kind(Code::InvalidRequest, "server error"), ErrorKind::Other);
    }
}
