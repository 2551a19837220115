//! What SQS and SNS take as a message, and a message in that form.

use std::borrow::Cow;

use ackline_attributes::{BodyRule, Encoded, Rules, key_label};
use ackline_core::RecordRef;

use crate::{envelope, target::Service};

/// The most entries in a request to send, receive, delete or change visibility.
pub const MAX_ENTRIES: usize = 10;

/// The id of each entry of a request is its index.
pub const ENTRY_IDS: [&str; MAX_ENTRIES] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];

/// The FIFO group of all messages that have no key.
pub const KEYLESS_GROUP: &str = "ackline.keyless";

/// The type of every attribute that we send. It counts towards the size limit.
pub const STRING: &str = "String";

/// SNS is held to the rules of SQS: it confirms a message that breaks them, such as one with eleven
/// attributes, and then discards it on the way to a queue.
pub fn rules(service: Service, fifo: bool) -> Rules {
    Rules {
        max_attributes: 10,
        max_value_bytes: usize::MAX,
        name: is_attribute_name,
        value: if service == Service::Sns { suits_filters } else { is_text },
        // Not every kind of subscriber is told a topic's group.
        carries_key: if fifo && service == Service::Sqs { is_group } else { |_| false },
        body: BodyRule::Text { allowed: is_text, ambiguous: envelope::may_be_one },
    }
}

/// The size that the services count.
pub fn size(encoded: &Encoded<'_>) -> usize {
    encoded.size() + encoded.attributes.len() * STRING.len()
}

pub fn group<'a>(record: &RecordRef<'a>) -> Cow<'a, str> {
    record.key.map_or(KEYLESS_GROUP.into(), |key| key_label(key, is_group))
}

fn is_group(key: &str) -> bool {
    (1..=128).contains(&key.len())
        && key.bytes().all(|byte| byte.is_ascii_graphic())
        && key != KEYLESS_GROUP
}

/// At least one character, and only those that XML allows.
fn is_text(text: &str) -> bool {
    // A fold has no early exit, so it compiles to vector code. U+FFFE and U+FFFF start with 0xEF.
    let suspect = |found, byte| found | (byte < b' ') | (byte == 0xef);
    let allowed = |c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    !text.is_empty() && (!text.bytes().fold(false, suspect) || text.chars().all(allowed))
}

/// SNS confirms a message whose attribute holds JSON or a tab, and then withholds it from each
/// subscription that has a filter policy, as having invalid attributes.
fn suits_filters(value: &str) -> bool {
    is_text(value) && !value.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))
}

fn is_attribute_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let amazons = |(first, _): (&str, &str)| {
        first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon")
    };
    name.len() <= 256
        && name.split('.').all(|part| !part.is_empty() && part.bytes().all(allowed))
        && !name.split_once('.').is_some_and(amazons)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_characters_of_xml_are_text() {
        for text in ["a", " ", "\t\r\n", "\u{7f}é\u{d7ff}\u{e000}\u{feff}\u{fffd}\u{10ffff}"] {
            assert!(is_text(text), "{text:?}");
        }
        for text in ["", "a\0", "\u{1}", "\u{b}", "\u{1f}", "\u{fffe}", "a\u{ffff}"] {
            assert!(!is_text(text), "{text:?}");
        }
    }

    #[test]
    fn names_that_sqs_refuses_are_not_attributes() {
        for name in ["a", "content-type", "a.b_c", "aws", "awsome.x", &"n".repeat(256)] {
            assert!(is_attribute_name(name), "{name}");
        }
        for name in ["", ".a", "a.", "a..b", "a b", "é", "aWs.x", "Amazon.x", &"n".repeat(257)] {
            assert!(!is_attribute_name(name), "{name}");
        }
    }

    #[test]
    fn every_key_has_a_valid_group_of_its_own() {
        let long = [b'k'; 129];
        let keys: [&[u8]; 6] = [b"k", b"", b"a b", b"\xff", &long, KEYLESS_GROUP.as_bytes()];
        let groups = keys.map(|key| group(&RecordRef { key: Some(key), ..RecordRef::default() }));
        assert_eq!(groups[0], "k");
        assert!(groups.iter().all(|group| is_group(group)));
        assert_eq!(groups.iter().collect::<std::collections::BTreeSet<_>>().len(), keys.len());
    }
}
