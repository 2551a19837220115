//! The names of the metrics.

use std::fmt;

use ackline::{Figures, ReaderFigures, WriterFigures};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
    registry::Registry,
};

enum Metric<F> {
    Counter(fn(&F) -> u64),
    Gauge(fn(&F) -> Option<f64>),
}
use Metric::{Counter, Gauge};

type Table<F> = &'static [(&'static str, &'static str, Metric<F>)];

const READER: Table<ReaderFigures> = &[
    ("open", "Readers that are open.", Gauge(|sum| Some(sum.open as f64))),
    ("delivered", "Messages handed over.", Counter(|sum| sum.delivered)),
    ("redelivered", "Deliveries after a message's first.", Counter(|sum| sum.redelivered)),
    ("skipped", "Messages that a filter skipped.", Counter(|sum| sum.skipped)),
    ("acked", "Messages acked.", Counter(|sum| sum.acked)),
    ("stale_acks", "Acks that came too late to be stored.", Counter(|sum| sum.stale_acks)),
    ("nacked", "Nacks outside a runner.", Counter(|sum| sum.nacked)),
    ("dead_letters", "Messages set aside.", Counter(|sum| sum.dead_letters)),
    ("retries", "Calls on the back end that were made again.", Counter(|sum| sum.retries)),
    ("lag", "Messages that the reader is behind.", Gauge(|sum| Some(sum.lag? as f64))),
    (
        "oldest_unacked_seconds",
        "How long the oldest unacked message has been in hand.",
        Gauge(|sum| Some(sum.oldest_unacked.as_ref().map_or(0.0, |one| one.age.as_secs_f64()))),
    ),
];

const WRITER: Table<WriterFigures> = &[
    ("open", "Writers that are open.", Gauge(|sum| Some(sum.open as f64))),
    ("accepted", "Messages taken on.", Counter(|sum| sum.accepted)),
    ("stored", "Messages stored.", Counter(|sum| sum.stored)),
    ("duplicates", "Messages found to be stored already.", Counter(|sum| sum.duplicates)),
    ("failed", "Messages not stored.", Counter(|sum| sum.failed)),
    ("unknown", "Messages that may or may not be stored.", Counter(|sum| sum.unknown)),
    ("retries", "Sends that were made again.", Counter(|sum| sum.retries)),
];

/// The figures in the OpenMetrics text format.
pub fn text(figures: Figures) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape(figures)));
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes all");
    text
}

#[derive(Debug)]
struct Scrape(Figures);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encode(&mut encoder, "reader", READER, &self.0.readers, |sum| {
            vec![("stream", &sum.stream), ("group", sum.group.as_deref().unwrap_or_default())]
        })?;
        encode(&mut encoder, "writer", WRITER, &self.0.writers, |sum| vec![("stream", &sum.stream)])
    }
}

fn encode<F>(
    encoder: &mut DescriptorEncoder,
    side: &str,
    table: Table<F>,
    sums: &[F],
    labels: impl Fn(&F) -> Vec<(&str, &str)>,
) -> fmt::Result {
    for (name, help, metric) in table.iter().filter(|_| !sums.is_empty()) {
        let name = format!("ackline_{side}_{name}");
        let kind = if let Counter(_) = metric { MetricType::Counter } else { MetricType::Gauge };
        let mut family = encoder.encode_descriptor(&name, help, None, kind)?;
        for sum in sums {
            let labels = labels(sum);
            match metric {
                Counter(count) => {
                    family
                        .encode_family(&labels)?
                        .encode_counter::<NoLabelSet, _, u64>(&count(sum), None)?;
                }
                Gauge(level) => {
                    let Some(level) = level(sum) else { continue };
                    family.encode_family(&labels)?.encode_gauge(&level)?;
                }
            }
        }
    }
    Ok(())
}
