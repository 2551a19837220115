use ackline::{CreateSpec, Stream, async_trait};
use ackline_testkit::conformance::{Ends, Subject};

struct Embedded(tempfile::TempDir);

impl Embedded {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

#[async_trait]
impl Subject for Embedded {
    async fn create(&self) -> Ends {
        let stream = self.missing();
        stream.create(&CreateSpec::default()).await.unwrap();
        stream.into()
    }

    fn missing(&self) -> Stream {
        Stream::new(&format!("file://{}/s{}", self.0.path().display(), fastrand::u64(..))).unwrap()
    }
}

ackline_testkit::conformance!(Embedded::new());
