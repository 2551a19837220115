//! A delivery, whichever dialect brought it.

use ackline_core::Bytes;

#[derive(Debug, PartialEq, Eq)]
pub struct Delivered {
    pub id: Bytes,
    pub headers: Vec<(String, String)>,
    pub payload: Bytes,
    pub fairness_key: Bytes,
    /// The deliveries before this one.
    pub attempts: u32,
}
