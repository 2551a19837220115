//! The trials that every driver must pass, on each kind of queue and each way through a topic.

use ackline::{Stream, async_trait};
use ackline_testkit::conformance::{Ends, Subject};
use parking_lot::Mutex;

use crate::account::{Scratch, unique};

enum Route {
    Queue,
    RawTopic,
    EnvelopeTopic,
}

struct Aws {
    route: Route,
    suffix: &'static str,
    made: Mutex<Vec<Scratch>>,
}

fn aws(route: Route, suffix: &'static str) -> Aws {
    Aws { route, suffix, made: Mutex::default() }
}

#[async_trait]
impl Subject for Aws {
    async fn create(&self) -> Ends {
        let stream = match self.route {
            Route::Queue => Scratch::queue(self.suffix).await,
            Route::RawTopic => Scratch::subscription(self.suffix, true).await,
            Route::EnvelopeTopic => Scratch::subscription(self.suffix, false).await,
        };
        let ends = Ends { writing: stream.part(0), reading: Stream::clone(&stream) };
        self.made.lock().push(stream);
        ends
    }

    fn missing(&self) -> Stream {
        let name = unique(self.suffix);
        let address = match self.route {
            Route::Queue => format!("sqs://{name}"),
            _ => format!("sns://{name}?subscription={name}"),
        };
        Stream::new(&address).unwrap()
    }

    fn keeps_order(&self) -> bool {
        self.suffix == ".fifo"
    }
}

mod standard_queue {
    ackline_testkit::conformance!(super::aws(super::Route::Queue, ""));
}

mod fifo_queue {
    ackline_testkit::conformance!(super::aws(super::Route::Queue, ".fifo"));
}

mod standard_topic_with_envelopes {
    ackline_testkit::conformance!(super::aws(super::Route::EnvelopeTopic, ""));
}

mod fifo_topic_with_raw_delivery {
    ackline_testkit::conformance!(super::aws(super::Route::RawTopic, ".fifo"));
}
