//! What a Fila server sends in the binary protocol.

#[path = "../../../crates/drivers/fila/src/binary/frame.rs"]
#[allow(dead_code)]
mod frame;
#[path = "../../../crates/drivers/fila/src/binary/replies.rs"]
mod replies;

use self::frame::{Body, Decoder, Frame, Malformed, Request};
use crate::delivered::Delivered;

const DELIVERY: u8 = 0x14;

fn encode(all: &[Delivered]) -> Vec<u8> {
    let mut frame = Request::new(DELIVERY);
    frame.count(all.len());
    for Delivered { id, headers, payload, fairness_key, attempts } in all {
        frame.text(id).text("queue").short_count(headers.len());
        headers.iter().for_each(|(name, value)| _ = frame.text(name).text(value));
        frame.count(payload.len()).put(payload).text(fairness_key).count(1);
        frame.short_count(1).text("throttle").put(attempts.to_be_bytes()).put([0; 16]);
    }
    frame.finish(1)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let one = || Delivered {
        id: "id".into(),
        headers: vec![("name".into(), "value".into())],
        payload: "payload".into(),
        fairness_key: "key".into(),
        attempts: 2,
    };
    let whole = encode(&[one(), one()]);
    let piece = |body: &[u8], continued| {
        let mut frame = Request::new(DELIVERY);
        frame.put(body);
        let mut frame = frame.finish(1);
        frame[5] = continued;
        frame
    };
    let pieces = [piece(&whole[10..30], 1), piece(&whole[30..], 0)].concat();
    vec![whole, pieces, piece(b"\0\0\0\x02\0\0\x01a\x07\0\0", 0)]
}

fn decode(input: &[u8], read: usize) -> (Vec<Frame>, Option<Malformed>) {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    for some in input.chunks(read) {
        decoder.input.extend_from_slice(some);
        while let Some(next) = decoder.next().transpose() {
            match next {
                Ok(frame) => frames.push(frame),
                Err(fault) => return (frames, Some(fault)),
            }
        }
    }
    (frames, None)
}

pub fn check(input: &[u8]) -> bool {
    let whole = decode(input, usize::MAX);
    assert_eq!(decode(input, 1 + input.len() % 13), whole, "it depends on how the bytes came");
    for frame in &whole.0 {
        let body = || Body(frame.body.0.clone());
        if let Ok(all) = replies::deliveries(&mut body()) {
            let mut again = decode(&encode(&all), usize::MAX).0;
            assert_eq!(replies::deliveries(&mut again[0].body), Ok(all));
        }
        let count = body().u32().unwrap_or(0) as usize;
        for failed in [false, true].map(|ids| replies::failures(&mut body(), count, ids)) {
            assert!(failed.iter().flatten().all(|(index, code)| *index < count && *code != 0));
        }
    }
    !whole.0.is_empty()
}
