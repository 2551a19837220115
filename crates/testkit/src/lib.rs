//! The conformance suite and test doubles for ackline drivers.
