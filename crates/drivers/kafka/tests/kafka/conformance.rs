//! The trials that every driver must pass.

use ackline::{CreateSpec, Stream, async_trait};
use ackline_testkit::conformance::{Ends, Subject};

use crate::server::{PATIENCE, shared, unique};

struct Kafka;

#[async_trait]
impl Subject for Kafka {
    async fn create(&self) -> Ends {
        let stream = self.missing();
        stream.create(&CreateSpec { shards: Some(3), ..CreateSpec::default() }).await.unwrap();
        stream.into()
    }

    fn missing(&self) -> Stream {
        let stream = Stream::new(&format!("kafka://{}/{}", shared(""), unique()));
        stream.unwrap().with_connect_timeout(PATIENCE)
    }
}

ackline_testkit::conformance!(Kafka);
