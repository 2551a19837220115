//! Running the handler on whole files, and writing its results.

use ackline::{Error, ErrorKind, HandlerError, Record, Result, Writer, WriterOptions};
use tokio::task::JoinSet;

use crate::{
    Control, Processing, WholeFile,
    chunk::{key_stem, split},
};

/// A path, and why its file is not handled if it is not.
pub type Handled = (String, Result<(), String>);

/// Dropping it aborts the handlers.
pub struct Handlers {
    runner: Option<Runner>,
    running: JoinSet<Result<Handled>>,
}

#[derive(Clone)]
struct Runner {
    processing: Processing,
    results: Option<Writer>,
    control: Control,
}

impl Handlers {
    pub async fn open(processing: Option<Processing>, control: Control) -> Result<Self> {
        let running = JoinSet::new();
        let Some(processing) = processing else { return Ok(Self { runner: None, running }) };
        if processing.concurrency == 0 || processing.max_attempts == 0 {
            return Err(Error::usage("the concurrency and the attempts cannot be zero"));
        }
        let results = match &processing.results {
            Some(stream) => Some(stream.writer(WriterOptions::default()).await?),
            None => None,
        };
        Ok(Self { runner: Some(Runner { processing, results, control }), running })
    }

    pub fn has_room(&self) -> bool {
        self.runner.as_ref().is_some_and(|it| self.running.len() < it.processing.concurrency)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn start(&mut self, file: WholeFile) {
        if let Some(runner) = self.runner.clone() {
            self.running.spawn(async move { Ok((file.path.clone(), runner.run(file).await?)) });
        }
    }

    /// The next to end, or `None` if none runs. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Result<Handled>> {
        let broke =
            |cause| Err(Error::new(ErrorKind::Handler, format!("the handler broke: {cause}")));
        Some(self.running.join_next().await?.unwrap_or_else(broke))
    }

    pub async fn close(&self) -> Result<()> {
        match self.runner.as_ref().and_then(|runner| runner.results.as_ref()) {
            Some(results) => results.close().await,
            None => Ok(()),
        }
    }
}

impl Runner {
    async fn run(&self, mut file: WholeFile) -> Result<Result<(), String>> {
        let Processing { handler, max_attempts, backoff, .. } = &self.processing;
        loop {
            let cause = match handler(file.clone()).await {
                Ok(result) => return self.publish(&file, result).await,
                Err(HandlerError::Failed(cause)) if file.attempt < *max_attempts => cause,
                Err(HandlerError::Failed(cause) | HandlerError::Rejected(cause)) => {
                    return Ok(Err(cause));
                }
                Err(HandlerError::Fatal(error)) => return Err(error),
            };
            tracing::warn!(
                "{:?}: attempt {} of {max_attempts} failed: {cause}",
                file.path,
                file.attempt
            );
            let wait = tokio::time::sleep(backoff.delay(file.attempt));
            if self.control.stop.run_until_cancelled(wait).await.is_none() {
                return Ok(Err(cause));
            }
            file.attempt += 1;
        }
    }

    async fn publish(
        &self,
        file: &WholeFile,
        result: Option<Record>,
    ) -> Result<Result<(), String>> {
        let Some((writer, mut result)) = self.results.as_ref().zip(result) else {
            return Ok(Ok(()));
        };
        let (folder, name) = split(&file.path);
        result.key.get_or_insert_with(|| (key_stem(folder, name) + "_processing_result").into());
        let bytes = result.value.as_ref().map_or(0, |value| value.len() as u64);
        match writer.send(result).await {
            Ok(_) => self.control.count(|progress| {
                progress.results += 1;
                progress.result_bytes += bytes;
            }),
            Err(error) if error.is_about_the_message() => {
                return Ok(Err(format!("its result was refused: {error}")));
            }
            Err(error) => return Err(error.context(format_args!("the result for {:?}", file.path))),
        }
        Ok(Ok(()))
    }
}
