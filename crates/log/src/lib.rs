//! The embedded durable log of ackline.
