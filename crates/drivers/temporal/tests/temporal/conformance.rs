//! The trials that every driver must pass.

use ackline::{Stream, async_trait};
use ackline_testkit::conformance::{Ends, Subject};

use crate::host::Host;

struct Temporal;

#[async_trait]
impl Subject for Temporal {
    async fn create(&self) -> Ends {
        Host::new().await.stream().into()
    }

    fn missing(&self) -> Stream {
        Host::unstarted().stream()
    }
}

ackline_testkit::conformance!(Temporal);
