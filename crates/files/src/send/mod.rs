//! Sending a file or a tree.

mod options;

pub use self::options::{Omission, SendOptions, SendReport};
