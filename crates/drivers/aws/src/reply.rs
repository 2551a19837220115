//! The entries of a batch call's reply, which has HTTP status 200 even if all of them failed.

use ackline_core::Error;

use crate::{
    error::Call,
    message::{ENTRY_IDS, MAX_ENTRIES},
};

/// A failed entry, from either service.
pub struct Failure<'a> {
    id: &'a str,
    code: &'a str,
    text: Option<&'a str>,
    sender_fault: bool,
}

impl<'a> From<&'a aws_sdk_sqs::types::BatchResultErrorEntry> for Failure<'a> {
    fn from(entry: &'a aws_sdk_sqs::types::BatchResultErrorEntry) -> Self {
        let (id, code, text) = (entry.id(), entry.code(), entry.message());
        Self { id, code, text, sender_fault: entry.sender_fault() }
    }
}

impl<'a> From<&'a aws_sdk_sns::types::BatchResultErrorEntry> for Failure<'a> {
    fn from(entry: &'a aws_sdk_sns::types::BatchResultErrorEntry) -> Self {
        let (id, code, text) = (entry.id(), entry.code(), entry.message());
        Self { id, code, text, sender_fault: entry.sender_fault() }
    }
}

/// Each of `count` entries that did not succeed, in order. Success must be stated: an entry that
/// the reply leaves out has failed, in doubt.
pub fn failures<'a>(
    call: Call<'_>,
    count: usize,
    succeeded: impl Iterator<Item = &'a str>,
    failed: impl Iterator<Item = Failure<'a>>,
) -> Vec<(usize, Error)> {
    let index = |id: &str| ENTRY_IDS.iter().position(|known| *known == id);
    let mut results: [Option<Result<(), Error>>; MAX_ENTRIES] = Default::default();
    for index in succeeded.filter_map(index) {
        results[index] = Some(Ok(()));
    }
    for Failure { id, code, text, sender_fault } in failed {
        if let Some(index) = index(id) {
            results[index] = Some(Err(call.entry_failed(code, text, sender_fault)));
        }
    }
    let stated = |result: Option<_>| result.unwrap_or_else(|| Err(call.entry_missing()));
    let results = results.into_iter().take(count).map(stated).enumerate();
    results.filter_map(|(index, result)| Some((index, result.err()?))).collect()
}
