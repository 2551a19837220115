//! The binary protocol's decoder, on bytes that a real server sent and on damaged ones.
#![allow(dead_code, reason = "the driver's private modules are included whole")]

#[path = "../../src/binary/frame.rs"]
mod frame;
#[path = "../../src/binary/replies.rs"]
mod replies;

use fastrand::Rng;

use self::frame::{Body, Decoder, Malformed, Request};
use crate::delivered::Delivered;

const ID: &str = "01a2c2e6-954a-7802-88a9-eb6c9a35c71d";

/// A delivery's body as the server lays it out, with a header and a throttle key.
fn delivery(payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    let head = [b"\0\0\0\x01\0\x24", ID.as_bytes(), b"\0\x01q\0\x01\0\x01a\0\x02\xc3\xbc", &length];
    let tail = b"\0\x07default\0\0\0\x01\0\x01\0\x01t\0\0\0\x02";
    [&head.concat()[..], payload, tail, &[0; 16]].concat()
}

fn framed(flags: u8, id: u32, body: &[u8]) -> Vec<u8> {
    let length = (6 + body.len() as u32).to_be_bytes();
    [&length[..], &[0x14, flags], &id.to_be_bytes(), body].concat()
}

/// Some deliveries, each cut into pieces, with their payloads.
fn traffic(random: &mut Rng) -> (Vec<u8>, Vec<Vec<u8>>) {
    let (mut bytes, mut payloads) = (Vec::new(), Vec::new());
    for _ in 0..random.usize(1..5) {
        let mut payload = vec![0; random.usize(..100)];
        random.fill(&mut payload);
        let body = delivery(&payload);
        let mut pieces = body.chunks(random.usize(20..400)).peekable();
        while let Some(piece) = pieces.next() {
            bytes.extend(framed(pieces.peek().is_some().into(), 1, piece));
        }
        payloads.push(payload);
    }
    (bytes, payloads)
}

/// The deliveries before the end or the first fault, when the bytes come this many at a time.
fn decode(bytes: &[u8], step: usize) -> (Vec<Delivered>, Result<(), Malformed>) {
    let (mut decoder, mut delivered) = (Decoder::default(), Vec::new());
    let end = bytes.chunks(step).try_for_each(|chunk| {
        decoder.input.extend_from_slice(chunk);
        while let Some(mut frame) = decoder.next()? {
            delivered.extend(replies::deliveries(&mut frame.body)?);
        }
        assert!(decoder.input.capacity() <= 4 * bytes.len() + 64, "memory for a claimed length");
        Ok(())
    });
    (delivered, end)
}

#[test]
fn the_handshake_and_a_delivery_have_the_servers_bytes() {
    let mut hello = Request::new(1);
    hello.put([0, 1]).optional(None);
    assert_eq!(hello.finish(0), b"\0\0\0\x09\x01\0\0\0\0\0\0\x01\0");

    let expected = Delivered {
        id: ID.into(),
        headers: vec![("a".into(), "ü".into())],
        payload: "value".into(),
        fairness_key: "default".into(),
        attempts: 2,
    };
    assert_eq!(decode(&framed(0, 1, &delivery(b"value")), 1), (vec![expected], Ok(())));
}

#[test]
fn frames_decode_alike_however_they_are_cut_and_a_prefix_gives_a_prefix() {
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let (bytes, payloads) = traffic(&mut random);
        let (all, end) = decode(&bytes, random.usize(1..200));
        assert!(end.is_ok() && all.iter().map(|each| &each.payload).eq(&payloads), "seed {seed}");
        let (some, end) = decode(&bytes[..random.usize(..bytes.len())], 7);
        assert!(end.is_ok() && some.len() < all.len() && all.starts_with(&some), "seed {seed}");
    }
}

#[test]
fn damage_never_panics_takes_memory_or_changes_what_came_before_it() {
    let mut refused = 0;
    for seed in 0..5000 {
        let mut random = Rng::with_seed(seed);
        let (mut bytes, _) = traffic(&mut random);
        let at = random.usize(..bytes.len());
        let (before, _) = decode(&bytes[..at], 64);
        let span = at..bytes.len().min(at + random.usize(1..9));
        match random.u8(..5) {
            0 => bytes[at] ^= 1 << random.u8(..8),
            1 => bytes[span].fill(0xff),
            2 => random.fill(&mut bytes[span]),
            3 => drop(bytes.drain(span)),
            _ => bytes.insert(at, random.u8(..)),
        }
        let whole = decode(&bytes, usize::MAX);
        assert!(whole.0.starts_with(&before), "seed {seed}");
        assert_eq!(decode(&bytes, random.usize(1..50)), whole, "seed {seed}");
        refused += usize::from(whole.1.is_err());
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn a_body_that_is_cut_short_is_refused() {
    let (delivery, results) = (delivery(b"value"), b"\0\0\0\x02\0\0\x01a\x01\0\0");
    let body = |bytes: &[u8]| Body(bytes.to_vec().into());
    assert!(
        (0..delivery.len()).all(|end| replies::deliveries(&mut body(&delivery[..end])).is_err())
    );
    let failures = |bytes, count| replies::failures(&mut body(bytes), count, true);
    assert_eq!(failures(results, 2), Ok(vec![(1, 1)]));
    assert!((0..results.len()).all(|end| failures(&results[..end], 2).is_err()));
    assert!(failures(results, 1).is_err() && failures(results, 3).is_err());
}

#[test]
fn an_impossible_frame_is_refused_before_its_body_comes() {
    let unfinished = framed(1, 1, b"a");
    for bytes in [
        b"\0\0\0\x05".to_vec(),
        b"\xff\xff\xff\xff".to_vec(),
        [&unfinished[..], &(6 + (64_u32 << 20)).to_be_bytes()].concat(),
        [unfinished.clone(), framed(0, 2, b"b")].concat(),
    ] {
        assert!(decode(&bytes, 3).1.is_err(), "{bytes:?}");
    }
}
