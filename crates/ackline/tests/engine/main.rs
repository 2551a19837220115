//! The engine against the scripted back end, and the conformance suite on the embedded log.

mod embedded;
