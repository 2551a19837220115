//! The trials that every driver must pass.

use ackline::{Stream, async_trait};
use ackline_testkit::conformance::{Ends, Subject};
use parking_lot::Mutex;

use crate::{made, place::Place};

/// Keeps its places until the trial has ended.
#[derive(Default)]
struct PubSub(Mutex<Vec<Place>>);

#[async_trait]
impl Subject for PubSub {
    async fn create(&self) -> Ends {
        let place = Place::new();
        let reading = made(&place.subscription("")).await;
        let writing = Stream::new(&place.topic("")).unwrap();
        self.0.lock().push(place);
        Ends { writing, reading }
    }

    fn missing(&self) -> Stream {
        Stream::new(&Place::new().subscription("")).unwrap()
    }
}

ackline_testkit::conformance!(PubSub::default());
