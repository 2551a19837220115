//! The ackline command.
