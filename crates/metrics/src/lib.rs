//! The [figures](ackline::figures) of this process, for Prometheus.
//!
//! ```
//! # #[tokio::main] async fn main() -> ackline::Result<()> {
//! let server = ackline_metrics::Server::start("0").await?; // "9464", or "0.0.0.0:9464"
//! assert!(server.address().ip().is_loopback());
//! # Ok(()) }
//! ```

mod server;
mod text;

pub use server::Server;
pub use text::text;
