//! One reader and one writer for message streams, with nothing lost.
