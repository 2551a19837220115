//! Receiving files into a folder.

mod options;

pub use self::options::{
    Processing, ReceiveOptions, ReceiveReport, SetAside, Unfinished, WholeFile,
};
