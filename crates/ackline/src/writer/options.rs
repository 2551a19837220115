//! A writer's settings.

use std::{sync::Arc, time::Duration};

use crate::Codec;

/// When a writer sends what it has gathered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Batching {
    /// At once when idle. While a send is out, messages gather for the next.
    #[default]
    Auto,
    /// When a batch is full, when its first message has waited this long, or on a flush.
    Linger(Duration),
    /// One message at a time.
    Off,
}

/// What a writer does with later messages once one has failed for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Hold back those of the same key, until the failure has been reported by its handle or by a
    /// flush. Other messages go on.
    #[default]
    HoldKey,
    /// Send nothing more.
    Stop,
    /// Go on past a message that is refused for its own size or content, even under the same key,
    /// and stop after any other failure.
    PassRefused,
}

/// A writer's settings. The defaults are safe on every back end.
#[derive(Clone, Debug)]
pub struct WriterOptions {
    /// When to send.
    pub batching: Batching,
    /// The most messages in a batch. The back end's own limit applies too.
    pub batch_size: Option<usize>,
    /// How long to go on with a batch after its first send. The default is 60 s. It also shortens
    /// the start-up limit.
    pub timeout: Duration,
    /// The bytes of unconfirmed messages at which callers wait. The default is 64 MiB.
    pub buffer: usize,
    /// The most bytes in a message's value, key and headers together. The default is 64 MiB.
    pub max_message: usize,
    /// A producer id. Messages are numbered from `first_sequence`, and one that is stored under
    /// this id and number already is reported as a duplicate and not stored again. Since the
    /// numbers can have no holes, any failure stops the writer.
    pub producer: Option<String>,
    /// The number of the first message.
    pub first_sequence: u64,
    /// What follows a failure.
    pub on_failure: OnFailure,
    /// Converts each message before it is stored.
    pub codec: Option<Arc<dyn Codec>>,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self {
            batching: Batching::Auto,
            batch_size: None,
            timeout: Duration::from_secs(60),
            buffer: 64 << 20,
            max_message: 64 << 20,
            producer: None,
            first_sequence: 0,
            on_failure: OnFailure::HoldKey,
            codec: None,
        }
    }
}
