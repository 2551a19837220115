"""Files in chunks, over any stream."""
