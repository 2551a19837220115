//! The Kafka driver on a real broker: `eval "$(scripts/servers up kafka)"` starts it.

mod admin;
mod conformance;
mod faults;
mod groups;
mod reading;
mod security;
mod server;
mod topic;
mod writing;
