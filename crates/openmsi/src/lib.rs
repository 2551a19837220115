//! OpenMSIStream's config files and heartbeats, for ackline.
//!
//! A [`Config`] turns a lab's file into the options of a Kafka stream. A [`Heartbeat`] tells the
//! lab's monitoring that a program is alive, in the messages that it expects.

mod config;
mod heartbeat;
mod sections;

pub use config::{Config, LEFT_OUT, Role};
pub use heartbeat::{Counts, Heartbeat, HeartbeatOptions, Tally};
