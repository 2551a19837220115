//! File streaming on the embedded log, and on the scripted back end.

mod chunks;
