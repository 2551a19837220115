//! The conformance suite and test doubles for ackline drivers.

pub mod proxy;
