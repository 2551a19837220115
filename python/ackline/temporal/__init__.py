"""Streams for Temporal workflows."""
