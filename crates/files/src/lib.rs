//! File streaming for ackline, in OpenMSIStream's chunks.

mod chunk;
mod control;
mod pattern;
mod receive;
mod send;

pub use chunk::{Chunk, Hash, sha512};
pub use control::{Control, Progress};
pub use pattern::Pattern;
pub use receive::{Processing, ReceiveOptions, ReceiveReport, SetAside, Unfinished, WholeFile};
pub use send::{Omission, SendOptions, SendReport};
