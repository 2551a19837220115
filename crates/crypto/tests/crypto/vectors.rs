//! Values that KafkaCrypto 0.9.11.3 gives for the secret 00 01 … 1f.

use ackline_crypto::kafkacrypto::envelope::{Envelope, Part, key_index, ratchet, topic_secret};

use crate::bytes;

fn secret() -> [u8; 32] {
    std::array::from_fn(|at| at as u8)
}

#[test]
fn the_ratchet_and_what_comes_from_it_are_kafkacryptos() {
    let next = "6a2a23f02fe97d2f1e30fbad45ae999406f689825c89b254d79f08ee69b10ba4";
    let of_topic = "eae2c5b4613be65dc0baaedd48c8a1a958a0b9bcbc2c5055f1787efcf81b6629";
    let index = "c420434e0431ab76f5306edd909cc022890799f3b0c4f4d156da11eafd1cb5e20228";
    assert_eq!(ratchet(&secret())[..], bytes(next));
    assert_eq!(topic_secret(&secret(), "enc")[..], bytes(of_topic));
    assert_eq!(key_index(&[7; 32], 0), bytes(index));
}

#[test]
fn an_envelope_is_kafkacryptos_with_an_index_of_either_kind() {
    for index in [key_index(&[7; 32], 0), vec![5], vec![0xcd, 1, 0]] {
        let mut sealed = Vec::new();
        Envelope::seal((&index, &secret()), &[0; 16], Part::Value, b"hello", &mut sealed);
        let rest =
            "c41000000000000000000000000000000000c415242e7f08df718b0b2cc7334c0d7349c04adc0548cd";
        assert_eq!(sealed, [&[0x01, 0x93], &index[..], &bytes(rest)].concat());
        let envelope = Envelope::parse(&sealed).unwrap();
        assert_eq!(envelope.index, index);
        assert_eq!(envelope.open(&secret(), Part::Value).unwrap(), b"hello");
        assert_eq!(envelope.open(&secret(), Part::Key), None);
    }
}
