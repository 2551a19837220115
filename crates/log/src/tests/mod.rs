//! Tests that need the crate's insides: those on a faulty disk, and those of its decoders.

mod crashes;
mod decoding;
mod faults;
mod faulty_disk;
mod ledger;

use std::sync::Arc;

use ackline_core::{Batch, Record, Result};

use crate::{
    config::Config,
    read::{Read, Reader},
    stream::Stream,
};

fn batch_of(values: &[String]) -> Batch {
    values.iter().map(|value| Record::from(value.as_str())).collect::<Vec<_>>().iter().collect()
}

/// Every message kept, with its offset.
fn read_all(config: &Config) -> Result<Vec<(u64, String)>> {
    let stream = Stream::open(config)?;
    let (head, mut next) = (stream.head()?, stream.floor()?.offset);
    let (mut reader, mut all) = (Reader::new(Arc::clone(&stream)), Vec::new());
    while next < head.end.offset {
        let Read::Messages(batch, _) = reader.read(&head, next, u64::MAX, 1 << 20)? else {
            panic!("a gap at offset {next}");
        };
        for record in batch.iter() {
            all.push((next, String::from_utf8(record.value.unwrap().to_vec()).unwrap()));
            next += 1;
        }
    }
    Ok(all)
}
