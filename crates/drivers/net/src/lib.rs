//! TLS settings and gRPC calls that ackline's drivers share.
