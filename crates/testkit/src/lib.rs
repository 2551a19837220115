//! The conformance suite and test doubles for ackline drivers.

pub mod conformance;
pub mod numbered;
pub mod proxy;
pub mod scripted;
