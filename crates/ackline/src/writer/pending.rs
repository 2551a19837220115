//! Handles on messages that are accepted and not yet confirmed.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use ackline_core::Result;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Receipt, Receipts, Shared, receipt::Verdict};
use crate::{MessageBatch, wait};

/// Where the handles of one parcel's messages get their results.
#[derive(Default)]
pub(super) struct Ticket {
    /// The sequence of the first row.
    pub first: u64,
    /// Failed rows of which nobody has been told.
    pub unreported: AtomicUsize,
    /// The first row of each handle that has reported, since its clones may do so again.
    reporters: Mutex<HashSet<usize>>,
    verdict: OnceLock<Arc<Verdict>>,
    decided: Notify,
    /// What to ack if this many leading rows are clean.
    acks: Mutex<Vec<(usize, MessageBatch)>>,
}

impl Ticket {
    pub fn new(first: u64) -> Arc<Self> {
        Arc::new(Self { first, ..Self::default() })
    }

    pub fn verdict(&self) -> Option<&Arc<Verdict>> {
        self.verdict.get()
    }

    /// Acks before it publishes the verdict, so that whoever sees one can flush those acks.
    pub fn decide(&self, verdict: Verdict) {
        let mut acks = self.acks.lock();
        acks.drain(..).filter(|ack| Some(ack.0) <= verdict.clean).for_each(|ack| ack.1.ack());
        self.verdict.get_or_init(|| Arc::new(verdict));
        drop(acks);
        self.decided.notify_waiters();
    }
}

/// Several accepted messages. Awaiting it gives a result for each.
///
/// Dropping it cancels nothing: a failure is then reported by the writer's flush or close.
#[derive(Clone)]
pub struct PendingBatch {
    pub(super) writer: Arc<Shared>,
    pub(super) ticket: Arc<Ticket>,
    pub(super) rows: Range<usize>,
}

impl PendingBatch {
    /// Acks `input` once these messages are confirmed. It stays unacked if one of them fails, or
    /// if an earlier message of this writer has a failure that was not reported, so an input with
    /// several outputs needs this only on the last. A flush or a close of its reader waits for it.
    pub fn then_ack(&self, input: impl Into<MessageBatch>) {
        let input = input.into();
        input.promises().add(self);
        let mut acks = self.ticket.acks.lock();
        match self.ticket.verdict() {
            None => acks.push((self.rows.end, input)),
            Some(verdict) if Some(self.rows.end) <= verdict.clean => input.ack(),
            Some(_) => {}
        }
    }

    /// Whether the results are there.
    pub fn is_done(&self) -> bool {
        self.ticket.verdict().is_some()
    }

    /// Waits for the results without taking them, so a failure does not count as reported.
    pub async fn done(&self) {
        self.verdict().await;
    }

    async fn verdict(&self) -> &Arc<Verdict> {
        wait::until(&self.ticket.decided, || self.ticket.verdict()).await
    }

    async fn report(self) -> (Arc<Verdict>, Range<usize>) {
        let verdict = self.verdict().await.clone();
        let failed: usize = (verdict.over(self.rows.clone()))
            .filter_map(|(rows, run)| run.error().map(|_| rows.len()))
            .sum();
        if failed > 0 && self.ticket.reporters.lock().insert(self.rows.start) {
            let sequence = |row: usize| self.ticket.first + row as u64;
            let less = |unreported: usize| Some(unreported.saturating_sub(failed));
            let _ = self.ticket.unreported.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
            self.writer
                .backlog
                .lock()
                .lift_holds(sequence(self.rows.start)..sequence(self.rows.end));
        }
        (verdict, self.rows)
    }

    /// The results. Cancelling leaves a failure for the writer's flush or close to report.
    #[must_use = "some of the messages may have failed"]
    pub async fn receipts(self) -> Receipts {
        let (verdict, rows) = self.report().await;
        Receipts::of(verdict, rows)
    }
}

impl IntoFuture for PendingBatch {
    type Output = Receipts;
    type IntoFuture = BoxFuture<'static, Receipts>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.receipts())
    }
}

/// One accepted message. Awaiting it gives its receipt, or its failure.
///
/// Dropping it cancels nothing: a failure is then reported by the writer's flush or close.
#[derive(Clone)]
pub struct Pending(pub(super) PendingBatch);

impl Pending {
    /// Acks `input` once this message is confirmed. See [`PendingBatch::then_ack`].
    pub fn then_ack(&self, input: impl Into<MessageBatch>) {
        self.0.then_ack(input);
    }

    /// Whether the result is there.
    pub fn is_done(&self) -> bool {
        self.0.is_done()
    }

    /// Waits for the result without taking it, so a failure does not count as reported.
    pub async fn done(&self) {
        self.0.done().await;
    }

    /// The result. Cancelling leaves a failure for the writer's flush or close to report.
    pub async fn receipt(self) -> Result<Receipt> {
        let (verdict, rows) = self.0.report().await;
        let receipt = Receipt { verdict, row: rows.start };
        receipt.error().cloned().map_or(Ok(receipt), Err)
    }
}

impl IntoFuture for Pending {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Result<Receipt>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.receipt())
    }
}

/// The writes that hold acks of one reader. A writer gives results in order, so its newest is enough.
#[derive(Default)]
pub(crate) struct Promises(Mutex<Vec<PendingBatch>>);

impl Promises {
    fn add(&self, write: &PendingBatch) {
        let mut writes = self.0.lock();
        match writes.iter_mut().find(|known| Arc::ptr_eq(&known.writer, &write.writer)) {
            Some(known)
                if known.ticket.first > write.ticket.first
                    || Arc::ptr_eq(&known.ticket, &write.ticket) => {}
            Some(known) => *known = write.clone(),
            None => {
                writes.retain(|known| !known.is_done());
                writes.push(write.clone());
            }
        }
    }

    /// Waits until those writes have their results, and so have made their acks.
    pub async fn kept(&self) {
        let writes = self.0.lock().clone();
        writes.iter().for_each(|write| _ = write.writer.hurry());
        for write in writes {
            write.done().await;
        }
    }
}
