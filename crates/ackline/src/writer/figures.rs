//! What a writer gives to the process's [figures](crate::figures).

use std::sync::atomic::Ordering::Relaxed;

use ackline_core::async_trait;

use super::{Shared, WriterStats};
use crate::{WriterFigures, figures::Counted};

#[async_trait]
impl Counted<WriterFigures> for Shared {
    fn counts(&self) -> WriterFigures {
        let WriterStats { accepted, stored, duplicates, failed, unknown } =
            self.backlog.lock().stats;
        let retries = self.sink.retries.load(Relaxed);
        WriterFigures {
            accepted,
            stored,
            duplicates,
            failed,
            unknown,
            retries,
            ..Default::default()
        }
    }

    async fn gauges(&self) -> WriterFigures {
        WriterFigures { open: 1, ..Default::default() }
    }
}
