//! OpenMSIStream's config files and heartbeats.

mod config;
mod heartbeat;
