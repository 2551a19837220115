//! The command on real Kafka brokers: `eval "$(scripts/servers up kafka)"` starts the shared one.
#![cfg(feature = "kafka")]

mod command;
mod everyday;
mod failover;
mod interop;
mod memory;
mod outages;
#[path = "../../../drivers/kafka/tests/kafka/server.rs"]
mod server;
mod stopping;
mod windows;
