//! JSON messages as Arrow tables, and back.
