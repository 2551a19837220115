//! What became of written messages.

use std::{fmt, ops::Range, sync::Arc};

use ackline_core::{Error, Fate, Mark, Place, Position, Result, Shard};

use crate::Cursor;

/// What became of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It is stored.
    Stored,
    /// It was stored before, under the same producer id and sequence.
    Duplicate,
    /// It is not stored.
    Failed,
    /// It may be stored, as after a lost reply. Sending it again may store it twice.
    Unknown,
}

impl Status {
    pub(super) fn of(fate: &Fate) -> Self {
        match fate {
            Fate::Stored(_) => Self::Stored,
            Fate::Duplicate => Self::Duplicate,
            Fate::Failed(error) if error.is_in_doubt() => Self::Unknown,
            Fate::Failed(_) => Self::Failed,
        }
    }

    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stored => "stored",
            Self::Duplicate => "duplicate",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

/// Consecutive rows with one fate.
#[derive(Debug)]
pub(super) struct Run {
    pub rows: Range<usize>,
    pub fate: Fate,
}

impl Run {
    /// The place after the message in `row`, if it was stored in a log.
    pub fn mark(&self, row: usize) -> Option<Mark> {
        let Fate::Stored(Some(Place { shard, offset, check })) = self.fate else { return None };
        let offset = offset + (row - self.rows.start) as u64 + 1;
        Some(Mark { shard: Shard::new(shard), position: Position { offset, check } })
    }

    pub fn error(&self) -> Option<&Error> {
        match &self.fate {
            Fate::Failed(error) => Some(error),
            _ => None,
        }
    }
}

/// The fates of a parcel's messages.
#[derive(Debug)]
pub(super) struct Verdict {
    /// In order, with every row in one.
    pub runs: Vec<Run>,
    /// The place after all that the writer stored before this parcel.
    pub before: Option<Cursor>,
    /// How many leading rows are confirmed, unless an earlier parcel has an unreported failure.
    pub clean: Option<usize>,
}

impl Verdict {
    /// The runs that hold `rows`, each with its share of them.
    pub fn over(&self, rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, &Run)> {
        let first = self.runs.partition_point(|run| run.rows.end <= rows.start);
        (self.runs[first..].iter())
            .take_while(move |run| run.rows.start < rows.end)
            .map(move |run| (run.rows.start.max(rows.start)..run.rows.end.min(rows.end), run))
    }
}

/// The result for one message.
#[derive(Clone)]
pub struct Receipt {
    pub(super) verdict: Arc<Verdict>,
    pub(super) row: usize,
}

impl Receipt {
    fn run(&self) -> &Run {
        &self.verdict.runs[self.verdict.runs.partition_point(|run| run.rows.end <= self.row)]
    }

    /// Stored, duplicate, failed or unknown.
    pub fn status(&self) -> Status {
        Status::of(&self.run().fate)
    }

    /// Why it is failed or unknown.
    pub fn error(&self) -> Option<&Error> {
        self.run().error()
    }

    /// The shard in which a log stored it.
    pub fn shard(&self) -> Option<u32> {
        Some(self.run().mark(self.row)?.shard.number)
    }

    /// The offset at which a log stored it.
    pub fn offset(&self) -> Option<u64> {
        Some(self.run().mark(self.row)?.position.offset - 1)
    }

    /// The cursor after it, and after all that this writer stored before it. A duplicate has none,
    /// and nor has a message on a queue.
    pub fn cursor(&self) -> Option<Cursor> {
        self.run().mark(self.row)?;
        let marks =
            (self.verdict.over(0..self.row + 1)).filter_map(|(rows, run)| run.mark(rows.end - 1));
        Some(marks.fold(self.verdict.before.clone()?, Cursor::with))
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Receipt({:?})", self.run().fate)
    }
}

/// A result for each of several messages, in their order.
#[derive(Clone, Default)]
pub struct Receipts {
    /// Each part with the index of its first message.
    parts: Vec<(usize, Arc<Verdict>, Range<usize>)>,
    len: usize,
}

impl Receipts {
    pub(super) fn of(verdict: Arc<Verdict>, rows: Range<usize>) -> Self {
        Self { len: rows.len(), parts: vec![(0, verdict, rows)] }
    }

    /// The results of `count` messages that a writer did not accept.
    pub fn refused(count: usize, error: Error) -> Self {
        let runs = vec![Run { rows: 0..count, fate: Fate::Failed(error) }];
        Self::of(Arc::new(Verdict { runs, before: None, clean: None }), 0..count)
    }

    /// Adds the results of the messages that followed.
    pub fn append(&mut self, later: Self) {
        for (_, verdict, rows) in later.parts.into_iter().filter(|part| !part.2.is_empty()) {
            self.parts.push((self.len, verdict, rows.clone()));
            self.len += rows.len();
        }
    }

    /// The number of messages.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there were none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The result for one message.
    pub fn get(&self, index: usize) -> Option<Receipt> {
        (index < self.len).then(|| {
            let (first, verdict, rows) =
                &self.parts[self.parts.partition_point(|part| part.0 <= index) - 1];
            Receipt { verdict: verdict.clone(), row: rows.start + index - first }
        })
    }

    /// Every result.
    pub fn iter(&self) -> impl Iterator<Item = Receipt> {
        (0..self.len).filter_map(|index| self.get(index))
    }

    /// Consecutive messages with the same result: their indexes, status and error.
    pub fn runs(&self) -> impl Iterator<Item = (Range<usize>, Status, Option<&Error>)> {
        self.parts.iter().flat_map(|(first, verdict, rows)| {
            verdict.over(rows.clone()).map(move |(part, run)| {
                let start = first + part.start - rows.start;
                (start..start + part.len(), Status::of(&run.fate), run.error())
            })
        })
    }

    /// How many messages have this status.
    pub fn count(&self, status: Status) -> usize {
        self.runs().filter(|run| run.1 == status).map(|run| run.0.len()).sum()
    }

    /// These results, as an error if any is failed or unknown.
    pub fn confirmed(self) -> Result<Self, Unconfirmed> {
        let first = self.runs().find_map(|(rows, _, error)| Some((rows.start, error?.clone())));
        let Some((index, error)) = first else { return Ok(self) };
        let count = self.count(Status::Failed) + self.count(Status::Unknown);
        let summary = format!(
            "{count} of {} messages are not confirmed, the first at index {index}",
            self.len
        );
        Err(Unconfirmed { error: error.context(summary), receipts: self })
    }
}

impl fmt::Debug for Receipts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.runs()).finish()
    }
}

/// Some of several messages were not confirmed.
#[derive(Clone, Debug)]
pub struct Unconfirmed {
    /// The first failure, of the same kind as if its message had gone alone.
    pub error: Error,
    /// The result for each message.
    pub receipts: Receipts,
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Unconfirmed {}

impl From<Unconfirmed> for Error {
    fn from(unconfirmed: Unconfirmed) -> Self {
        unconfirmed.error
    }
}
