"""Encrypting codecs."""
