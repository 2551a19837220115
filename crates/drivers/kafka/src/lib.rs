//! The Kafka driver of ackline.
