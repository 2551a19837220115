//! The Amazon SQS and SNS drivers of ackline.
//!
//! Each call is one request through the AWS SDK, whose own retries are off.

mod config;
mod envelope;
mod error;
mod message;
mod policy;
mod queue;
mod reply;
mod session;
mod sink;
mod source;
mod subscription;
mod target;
mod topic;

use std::sync::Arc;

use ackline_core::{Address, Capabilities, Driver, Error, Model, Result};

use crate::{
    config::Config,
    queue::QueueDriver,
    subscription::SubscriptionDriver,
    target::{Service, Target},
    topic::TopicDriver,
};

const CAPABILITIES: Capabilities = Capabilities {
    dedupe: Err("SQS and SNS recognise a repeated message only for five minutes, and only if FIFO"),
    ..Capabilities::new(Model::Queue)
};

/// Checks an address and its options, and gives the driver for it. It does no I/O.
///
/// The address is `sqs://queue`, `sns://topic`, `sns://topic?subscription=queue`, a queue's URL, or
/// the ARN of a queue or topic.
pub fn open(mut address: Address) -> Result<Arc<dyn Driver>> {
    let target = Target::parse(&address)?;
    let subscription = address.options.take("subscription");
    let config = Config::new(&target, address.options)?;
    match (target.service, subscription) {
        (Service::Sqs, None) => Ok(Arc::new(QueueDriver { target, config })),
        (Service::Sqs, Some(_)) => Err(Error::usage("a queue has no subscriptions")
            .remedy("Name one as sns://TOPIC?subscription=QUEUE")),
        (Service::Sns, None) => Ok(Arc::new(TopicDriver { target, config })),
        (Service::Sns, Some(queue)) => {
            Ok(Arc::new(SubscriptionDriver::new(TopicDriver { target, config }, queue)?))
        }
    }
}
