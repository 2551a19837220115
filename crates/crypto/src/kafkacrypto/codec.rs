//! A stream's codec, from which each reader and writer gets its own.

use std::sync::Arc;

use ackline::{Codec, Error, Record, Result, Stream, WriterOptions, async_trait};

use super::{Node, envelope, on_disk, reader::Decrypter, site::Site, writer::Encrypter};
use crate::Encryption;

pub struct KafkaCrypto {
    node: Arc<Node>,
    settings: Encryption,
}

impl KafkaCrypto {
    pub fn new(node: Arc<Node>, mut settings: Encryption, stream: &Stream) -> Self {
        // A replay of the stream has no address, and needs the same brokers.
        let own = stream.address().filter(|address| address.scheme == "kafka");
        settings.brokers = own.cloned().or(settings.brokers);
        Self { node, settings }
    }

    fn site(&self, stream: &Stream) -> Result<Site> {
        Site::new(self.node.clone(), &self.settings, stream)
    }
}

fn unopened() -> Error {
    Error::usage("KafkaCrypto works only through a reader or a writer")
}

#[async_trait]
impl Codec for KafkaCrypto {
    async fn encode(&self, _: Record) -> Result<Record> {
        Err(unopened())
    }

    async fn decode(&self, _: Record) -> Result<Record> {
        Err(unopened())
    }

    fn overhead(&self) -> usize {
        2 * envelope::OVERHEAD
    }

    async fn for_reader(&self, stream: &Stream) -> Result<Option<Arc<dyn Codec>>> {
        let (site, node) = (self.site(stream)?, self.node.clone());
        if let Err(error) = on_disk(move || node.prepare()).await {
            tracing::warn!("the node's own earlier keys are not at hand: {error}");
        }
        let roots = site.roots(&self.settings, stream);
        Ok(Some(Arc::new(Decrypter::new(&site, roots, &self.settings))))
    }

    async fn for_writer(
        &self,
        stream: &Stream,
        options: &WriterOptions,
    ) -> Result<Option<Arc<dyn Codec>>> {
        if options.producer.is_some() {
            return Err(Error::unsupported(
                "a producer id needs the same bytes on each run, and KafkaCrypto takes a new key",
            )
            .remedy("Write without one, or encrypt with a key file"));
        }
        let site = self.site(stream)?;
        let Ok([root]) = <[_; 1]>::try_from(site.roots(&self.settings, stream)) else {
            return Err(Error::usage("a writer needs one topic"));
        };
        Ok(Some(Arc::new(Encrypter::open(site, root, self.settings.serve_for).await?)))
    }
}
