//! Encrypting codecs for ackline: key files and KafkaCrypto.
