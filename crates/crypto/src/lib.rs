//! Encrypting codecs, for any message on any back end.
//!
//! | With | Use |
//! |---|---|
//! | A secret that writers and readers share | [`KeyFile`] |
//! | A KafkaCrypto site, whose writers hand out keys to the nodes that they trust | [`kafkacrypto`] |
//!
//! ```
//! use ackline::{ReaderOptions, Stream, WriterOptions};
//! use ackline_crypto::{Encryption, KeyFile};
//!
//! # #[tokio::main] async fn main() -> ackline::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let address = &format!("file://{}/orders", folder.path().display());
//! # let path = folder.path().join("lab.key");
//! KeyFile::create(&path)?;
//! let stream = Encryption::key_file(path).apply(Stream::new(address)?)?;
//!
//! stream.writer(WriterOptions::default()).await?.send("secret").await?;
//! let reader = stream.reader(ReaderOptions::default()).await?;
//! assert_eq!(reader.next().await?.unwrap().value(), Some(&b"secret"[..]));
//! # Ok(()) }
//! ```

mod encryption;
pub mod kafkacrypto;
mod key_file;
mod secret;

pub use encryption::Encryption;
pub use key_file::KeyFile;
