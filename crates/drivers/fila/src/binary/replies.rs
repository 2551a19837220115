//! The bodies of the server's frames.

use super::frame::{Body, Malformed};
use crate::delivered::Delivered;

pub fn deliveries(body: &mut Body) -> Result<Vec<Delivered>, Malformed> {
    (0..body.u32()?).map(|_| delivery(body)).collect()
}

fn delivery(body: &mut Body) -> Result<Delivered, Malformed> {
    let (id, _queue) = (body.raw_text()?, body.raw_text()?);
    let (headers, payload) = (body.map()?, body.bytes()?);
    let (fairness_key, _weight) = (body.raw_text()?, body.u32()?);
    for _throttle_key in 0..body.u16()? {
        body.raw_text()?;
    }
    let (attempts, _enqueued, _leased) = (body.u32()?, body.u64()?, body.u64()?);
    Ok(Delivered { id, headers, payload, fairness_key, attempts })
}

/// The entries of a request of `count` whose code is not zero. After an enqueue, each has an id too.
pub fn failures(
    body: &mut Body,
    count: usize,
    with_ids: bool,
) -> Result<Vec<(usize, u8)>, Malformed> {
    if body.u32()? as usize != count {
        return Err(Malformed("it lacks one result for each message"));
    }
    let mut failures = Vec::new();
    for index in 0..count {
        failures.extend(Some((index, body.u8()?)).filter(|(_, code)| *code != 0));
        if with_ids {
            body.raw_text()?;
        }
    }
    Ok(failures)
}
