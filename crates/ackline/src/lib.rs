//! One reader and one writer for message streams, with nothing lost.
//!
//! A confirmed write is stored, and a stored message stays deliverable until its user acks it.
//! Doubt ends in a duplicate or an error, never in a skip.
//!
//! ```
//! use ackline::{ReaderOptions, Record, Stream, WriterOptions};
//!
//! # #[tokio::main] async fn main() -> ackline::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let address = &format!("file://{}/orders", folder.path().display());
//! let stream = Stream::new(address)?; // "orders", "kafka://host/orders", "sqs://orders", …
//!
//! let writer = stream.writer(WriterOptions::default()).await?;
//! writer.send(Record::new(r#"{"id": 1}"#).key("a")).await?; // returns once it is stored
//! writer.close().await?;
//!
//! let reader = stream.reader(ReaderOptions::group("billing")).await?;
//! while let Some(message) = reader.next().await? {
//!     println!("{:?}", message.value());
//!     message.ack(); // reading alone never acks
//! }
//! reader.close().await?; // returns once the acks are stored
//! # assert_eq!(reader.stats().acked, 1);
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Write fast | [`Writer::submit`], [`Writer::send_many`] |
//! | Handle messages with attempts and dead letters | [`Reader::run`] |
//! | Copy between streams | [`Reader::pipe`] |
//! | Resume without a group | [`Cursor`], [`Start`] |
//! | Run a program again on the same input | [`ReaderOptions::record`], [`History`] |
//! | Encrypt or convert | [`Codec`] |
//! | Watch rates, lag and stuck messages | [`figures`] |
//! | Add a back end | [`driver::Driver`], [`Stream::from_driver`] |
//!
//! The embedded log is always there. The features `kafka`, `aws`, `pubsub`, `fila` and `temporal`
//! add the brokers.
//! Everything runs on Tokio, and every async call is safe to cancel.

mod codec;
mod cursor;
mod dead_letter;
mod figures;
mod filter;
pub mod history;
mod open;
mod pipe;
mod reader;
mod retry;
mod runner;
mod start;
mod stream;
mod wait;
mod writer;

/// What a back end implements.
pub use ackline_core as driver;
pub use ackline_core::{
    Batch, BatchBuilder, Bytes, Capabilities, CreateSpec, Damage, Error, ErrorClass, ErrorKind,
    GroupInfo, GroupShard, Header, Headers, Listing, Mark, Model, Options, Position, Record,
    RecordRef, Result, Retention, Shard, ShardInfo, StreamInfo, Time, TimeUnit, TrimReport,
    VerifyReport, async_trait, parse_duration, parse_size,
};
pub use codec::Codec;
pub use cursor::Cursor;
pub use figures::{Figures, ReaderFigures, Unacked, WriterFigures, figures};
pub use filter::{Filter, Unmatched};
pub use history::{History, Reset};
pub use pipe::{PipeOptions, PipeReport};
pub use reader::{Ack, Message, MessageBatch, Reader, ReaderOptions, ReaderStats, Rewind, Taken};
pub use retry::RetryPolicy;
pub use runner::{HandlerError, RunOptions, RunReport};
pub use start::Start;
pub use stream::{Stream, TrimOptions};
pub use writer::{
    Batching, OnFailure, Pending, PendingBatch, Receipt, Receipts, Status, Unconfirmed, Writer,
    WriterOptions, WriterStats,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
