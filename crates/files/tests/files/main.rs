//! File streaming on the embedded log, and on the scripted back end.

mod bad_input;
mod chunks;
mod lab;
mod processing;
mod receiving;
mod sending;
