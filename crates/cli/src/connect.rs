//! From an address and the back-end flags to a stream.

use std::path::Path;

use ackline::{Options, Result, Stream, driver::Address};

use crate::args::{Backend, Target};

impl Backend {
    pub fn stream(&self, address: &str) -> Result<Stream> {
        self.side(address, None, &[])
    }

    /// The nearer a setting is to the stream, the more it counts: first the files, then the
    /// address's query, then `-X`, and each time a side's own over the common one.
    pub fn side(&self, address: &str, config: Option<&Path>, pairs: &[String]) -> Result<Stream> {
        let mut options = Options::default();
        for file in self.config.as_deref().into_iter().chain(config) {
            options.merge(Options::from_file(file)?);
        }
        options.merge(address.parse::<Address>()?.options);
        for pair in self.options.iter().chain(pairs) {
            options.set_pair(pair)?;
        }
        Ok(Stream::with_options(address, options)?.with_connect_timeout(self.connect_timeout))
    }

    /// A second stream, which gets the options of `first` only if it is on the same broker, since
    /// they may be credentials.
    pub fn beside(
        &self,
        first: &str,
        address: &str,
        config: Option<&Path>,
        pairs: &[String],
    ) -> Result<Stream> {
        if same_broker(first, address)? {
            return self.side(address, config, pairs);
        }
        Ok(Stream::new(address)?.with_connect_timeout(self.connect_timeout))
    }

    pub fn has_options(&self) -> bool {
        self.config.is_some() || !self.options.is_empty()
    }
}

/// Whether one set of options suits both addresses. After the schemes of the cloud queues stands a
/// name, and no host.
pub fn same_broker(one: &str, other: &str) -> Result<bool> {
    let broker = |text: &str| -> Result<_> {
        let Address { scheme, host, .. } = text.parse()?;
        let hosted = !["sqs", "sns", "pubsub"].contains(&&*scheme);
        Ok((scheme, hosted.then_some(host), text.starts_with("arn:")))
    };
    Ok(broker(one)? == broker(other)?)
}

impl Target {
    pub fn open(&self) -> Result<Stream> {
        self.backend.stream(&self.stream)
    }
}
