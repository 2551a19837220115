//! The file formats that ackline reads and writes.
