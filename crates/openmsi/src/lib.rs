//! OpenMSIStream's config files and heartbeats, for ackline.
