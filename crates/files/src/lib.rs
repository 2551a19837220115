//! File streaming for ackline, in OpenMSIStream's chunks.
