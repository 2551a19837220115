//! The start and the end of a reader's task.

use std::{sync::Arc, time::Duration};

use ackline_core::{Error, ErrorKind, Result, Source};
use futures_util::future::OptionFuture;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    ReaderOptions, Rewind, Shared, log,
    plan::{self, Plan},
    queue, replay,
};
use crate::{
    Cursor, ReaderFigures, Start, Stream,
    cursor::Origin,
    figures::{Census, Entered},
    history::Recorder,
};

/// Connects, and starts the task. A follower of an embedded stream starts even if that is missing.
pub(super) async fn start(stream: &Stream, mut options: ReaderOptions) -> Result<Arc<Shared>> {
    // Before the group is joined, so that a refusal disturbs nobody.
    let recorder = OptionFuture::from(options.record.clone().map(Recorder::create)).await;
    let (recorder, mut step) = (recorder.transpose()?, Vec::new());
    if let Some(reset) = &options.reset {
        (step, options.start) = reset.resolve(stream).await?;
        options.rewind = options.group.as_ref().and(options.rewind.or(Some(Rewind::FilterAll)));
    }
    let must_exist = !(options.follow && stream.capabilities().embedded)
        || options.reset.is_some()
        || matches!(&options.start, Start::After(Cursor { origin: Origin::Identity(_), .. }));
    let connected = match plan::connect(stream, &options, &options.start).await {
        Err(error) if error.kind() == ErrorKind::NotFound && !must_exist => None,
        other => Some(other?),
    };
    let mut reader = Shared::new(stream, options);
    reader.recorder = recorder;
    let reader = Arc::new(reader);
    let source = connected.map(|connected| adopt(&reader, connected));
    reader.begin_history()?;
    reader
        .step
        .get_or_init(|| step.into_iter().map(|part| replay::accept(&reader, part)).collect());
    let (name, group) = (stream.name(), reader.options.joined());
    let span = tracing::info_span!("reader", stream = name, group);
    let label = (name.to_owned(), group.cloned());
    let entered = Census::of_this_process().readers.enter(label, reader.clone());
    tokio::spawn(run(Finisher(reader.clone()), entered, source).instrument(span));
    Ok(reader)
}

fn adopt(reader: &Shared, (plan, source): (Plan, Source)) -> Source {
    if let Source::Queue(queue) = &source {
        reader.state.lock().ready.order = Some(reader.lease.get_or_init(|| queue.lease()).order);
    }
    reader.plan.get_or_init(|| plan);
    source
}

/// Tells the callers if the task dies, by a panic in a driver or a codec or with its runtime.
pub(super) struct Finisher(pub Arc<Shared>);

impl Drop for Finisher {
    fn drop(&mut self) {
        if !self.0.is_closed() {
            self.0
                .finish(Err(Error::new(ErrorKind::Other, "the reader's task ended unexpectedly")));
        }
    }
}

async fn run(finisher: Finisher, entered: Entered<ReaderFigures>, source: Option<Source>) {
    let reader = &finisher.0;
    let source = match source {
        Some(source) => Some(source),
        None => tokio::select! {
            source = await_stream(reader) => Some(source),
            () = reader.closing() => None,
        },
    };
    let outcome = match source {
        Some(Source::Log(source)) => log::run(reader, source).await,
        Some(Source::Queue(source)) => queue::run(reader, source).await,
        None => Ok(()),
    };
    drop(entered);
    let recorded = OptionFuture::from(reader.recorder.as_ref().map(Recorder::close)).await;
    reader.finish(outcome.and(recorded.unwrap_or(Ok(()))));
}

/// Waits for an embedded stream to be made. All that it then holds came after the reader opened.
async fn await_stream(reader: &Shared) -> Source {
    let start = match &reader.options.start {
        Start::Latest | Start::Last(_) => &Start::Beginning,
        other => other,
    };
    tracing::warn!("{}: the stream does not exist yet; waiting for it", reader.stream.name());
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        match plan::connect(&reader.stream, &reader.options, start).await {
            Ok(connected) => return adopt(reader, connected),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                reader.state.lock().quiet_at = Some(Instant::now());
                reader.readable.notify_waiters();
            }
            Err(error) => {
                reader.fail(error);
                return std::future::pending().await;
            }
        }
    }
}
