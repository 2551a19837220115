//! From an address to its driver.

use std::sync::Arc;

use ackline_core::{Address, Driver, Error, Result};

/// Whether the address is a bare name, which means the embedded log in its default folder.
pub(crate) fn is_bare_name(address: &Address) -> bool {
    address.scheme.is_empty() && !address.path.starts_with("arn:")
}

pub(crate) fn driver(address: Address) -> Result<Arc<dyn Driver>> {
    macro_rules! with_feature {
        ($feature:literal, $open:path) => {{
            #[cfg(feature = $feature)]
            return $open(address);
            #[cfg(not(feature = $feature))]
            return Err(Error::unsupported("this build has no driver for that address")
                .remedy(concat!("Build it with the feature `", $feature, "`")));
        }};
    }
    if is_bare_name(&address) {
        return ackline_log::open(address);
    }
    match address.scheme.as_str() {
        "file" => ackline_log::open(address),
        "kafka" => with_feature!("kafka", ackline_kafka::open),
        "" | "sqs" | "sns" | "http" | "https" => with_feature!("aws", ackline_aws::open),
        "pubsub" => with_feature!("pubsub", ackline_pubsub::open),
        "fila" => with_feature!("fila", ackline_fila::open),
        "temporal" => with_feature!("temporal", ackline_temporal::open),
        other => Err(Error::usage(format!("no back end has the scheme `{other}://`")).remedy(
            "Use a bare name, file://, kafka://, sqs://, sns://, pubsub://, fila:// or temporal://",
        )),
    }
}
