//! What the ackline engine and its drivers share: messages in batches, positions, errors and the
//! driver traits.
//!
//! A program that reads or writes streams depends on the `ackline` crate, which re-exports this one
//! as `ackline::driver`. To add a back end, start at [`Driver`].

mod address;
mod admin;
mod batch;
mod column;
mod disk;
mod driver;
mod error;
mod options;
mod position;
mod quantity;
mod record;
mod sink;
mod source;
mod time;
mod time_text;

pub use address::Address;
pub use admin::{
    CreateSpec, Damage, GroupInfo, GroupShard, Listing, Retention, SeekTarget, ShardInfo,
    StreamInfo, TrimReport, TrimSpec, VerifyReport,
};
pub use async_trait::async_trait;
pub use batch::{Batch, BatchBuilder, BatchParts};
pub use bytes::Bytes;
pub use column::{Column, ColumnBuilder};
pub use disk::{on_disk, sync_folder_of};
pub use driver::{Capabilities, Clock, Driver, Link, Locate, Model};
pub use error::{Error, ErrorClass, ErrorKind, Result};
pub use options::Options;
pub use position::{Mark, Position, Positions, Shard};
pub use quantity::{parse_duration, parse_size, show_seconds};
pub use record::{Header, Headers, Record, RecordRef};
pub use sink::{Fate, Limits, Order, Outcomes, Place, SendContext, Sink, SinkSpec};
pub use source::{
    Assignment, Budget, Delivery, Fetched, KeyOrder, Lease, Leased, LogEvent, LogSource,
    QueueEvent, QueueSource, Settle, Source, SourceSpec,
};
pub use time::Time;
pub use time_text::TimeUnit;
