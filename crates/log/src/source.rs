//! Reads a stream in order, alone or as a member of an exclusive group.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ackline_core::{
    Assignment, Budget, Fetched, Link, LogEvent, LogSource, Mark, Position, Result, Shard,
    SourceSpec, async_trait, on_disk,
};
use parking_lot::Mutex;

use crate::{
    driver::{closed, mark, position_in},
    group::Member,
    read::{Read, Reader},
    seek,
    stream::{HEAD, Stream},
    wake::{SLICE, Wake},
};

/// A member, apart from its reader so that acking and closing never wait behind a fetch.
pub(crate) type Membership = Arc<Mutex<Option<Member>>>;

/// Frees the member's seat.
pub(crate) async fn leave(member: &Membership) -> Result<()> {
    let member = member.clone();
    on_disk(move || {
        member.lock().take();
        Ok(())
    })
    .await
}

/// Something that is asked for news again each time that the head changes.
pub(crate) trait Follow: Send + 'static {
    type Event: Send + 'static;

    fn poll(&mut self, budget: Budget) -> Result<Option<Self::Event>>;

    /// Whether no news can come any more.
    fn has_ended(&self) -> bool {
        false
    }
}

pub(crate) struct Follower<F>(Arc<Mutex<Following<F>>>);

struct Following<F> {
    inner: F,
    wake: Wake,
}

impl<F: Follow> Follower<F> {
    pub fn new(stream: &Stream, inner: F) -> Self {
        let wake = Wake::new(stream.dir().path.join(HEAD));
        Self(Arc::new(Mutex::new(Following { inner, wake })))
    }

    /// The next event, or `None` once the budget's wait is over.
    pub async fn next(&self, budget: Budget) -> Result<Option<F::Event>> {
        // A wait on a blocking thread would hold up the runtime's shutdown, which comes next.
        if self.0.try_lock().is_some_and(|state| state.inner.has_ended()) {
            tokio::time::sleep(budget.wait).await;
            return Ok(None);
        }
        let began = Instant::now();
        loop {
            let (state, wait) = (self.0.clone(), budget.wait.saturating_sub(began.elapsed()));
            let event = on_disk(move || state.lock().next(budget, wait.min(SLICE))).await?;
            if event.is_some() || wait <= SLICE {
                return Ok(event);
            }
        }
    }
}

impl<F: Follow> Following<F> {
    fn next(&mut self, budget: Budget, wait: Duration) -> Result<Option<F::Event>> {
        let began = Instant::now();
        loop {
            if let Some(event) = self.inner.poll(budget)? {
                self.wake.reset();
                return Ok(Some(event));
            }
            let left = wait.saturating_sub(began.elapsed());
            if !left.is_zero() {
                self.wake.wait(left);
            }
            if began.elapsed() >= wait {
                return Ok(None);
            }
        }
    }
}

enum Stage {
    /// Another member is active. The first poll says so.
    Standby {
        told: bool,
        tried: Instant,
    },
    Assigned(Assignment),
    Reading(u64),
}

struct InOrder {
    stream: Arc<Stream>,
    reader: Reader,
    member: Membership,
    /// Where to start in spite of the group's commit, which stays as it is.
    rewind: Option<Position>,
    end: u64,
    stage: Stage,
}

impl InOrder {
    fn try_to_lead(&mut self) -> Result<Option<Assignment>> {
        let mut member = self.member.lock();
        let member = member.as_mut().ok_or_else(closed)?;
        if !member.activate()? {
            return Ok(None);
        }
        member.check()?;
        let start = self.rewind.unwrap_or(member.committed());
        let committed = (!member.founder).then_some(member.committed());
        Ok(Some(Assignment { shard: Shard::default(), start, committed }))
    }
}

impl Follow for InOrder {
    type Event = LogEvent;

    fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Reading(next) if next >= self.end)
    }

    fn poll(&mut self, budget: Budget) -> Result<Option<LogEvent>> {
        match self.stage {
            Stage::Standby { told: false, tried } => {
                self.stage = Stage::Standby { told: true, tried };
                Ok(Some(LogEvent::Assigned(Vec::new())))
            }
            Stage::Standby { tried, .. } if tried.elapsed() < SLICE => Ok(None),
            Stage::Standby { .. } => {
                let standby = Stage::Standby { told: true, tried: Instant::now() };
                self.stage = self.try_to_lead()?.map_or(standby, Stage::Assigned);
                if let Stage::Assigned(_) = self.stage { self.poll(budget) } else { Ok(None) }
            }
            Stage::Assigned(assignment) => {
                self.stage = Stage::Reading(assignment.start.offset);
                Ok(Some(LogEvent::Assigned(vec![assignment])))
            }
            Stage::Reading(next) => {
                let head = self.stream.head()?;
                if budget.messages == 0 || next >= self.end.min(head.end.offset) {
                    return Ok(None);
                }
                let (next, event) = match self.reader.read(&head, next, self.end, budget.bytes)? {
                    Read::Gap(end) => (end, LogEvent::Reached(mark(Position::at(end)))),
                    Read::Messages(batch, positions) => {
                        let (next, shard) = (next + batch.len() as u64, Shard::default());
                        (next, LogEvent::Messages(Fetched { shard, batch, positions }))
                    }
                };
                self.stage = Stage::Reading(next);
                Ok(Some(event))
            }
        }
    }
}

pub(crate) struct OrderedSource {
    follower: Follower<InOrder>,
    member: Membership,
}

impl OrderedSource {
    /// Blocks.
    pub fn open(stream: Arc<Stream>, spec: &SourceSpec) -> Result<Self> {
        let start = position_in(&spec.start)?;
        let own_start = || {
            let start = start.unwrap_or(Position::at(stream.floor()?.offset));
            seek::check(&stream, start).map(|()| start)
        };
        let rewind = spec.rewind.then(own_start).transpose()?;
        let join = |group: &String| Member::join(stream.clone(), group, false, start);
        let member = Arc::new(Mutex::new(spec.group.as_ref().map(join).transpose()?));
        let mut reading = InOrder {
            reader: Reader::new(stream.clone()),
            stream: stream.clone(),
            member: member.clone(),
            rewind,
            end: end_of(spec)?,
            stage: Stage::Standby { told: false, tried: Instant::now() },
        };
        let assignment = if spec.group.is_some() {
            reading.try_to_lead()?
        } else {
            Some(Assignment { shard: Shard::default(), start: own_start()?, committed: None })
        };
        if let Some(assignment) = assignment {
            reading.stage = Stage::Assigned(assignment);
        }
        if let Some(member) = member.lock().as_mut() {
            // By the time that a standby takes over, the group has a commit.
            member.founder = false;
        }
        Ok(Self { follower: Follower::new(&stream, reading), member })
    }
}

/// The offset at which a source stops.
pub(crate) fn end_of(spec: &SourceSpec) -> Result<u64> {
    Ok(position_in(spec.end.as_deref().unwrap_or_default())?.map_or(u64::MAX, |end| end.offset))
}

#[async_trait]
impl Link for OrderedSource {
    async fn close(&self) -> Result<()> {
        leave(&self.member).await
    }
}

#[async_trait]
impl LogSource for OrderedSource {
    async fn fetch(&self, budget: Budget) -> Result<LogEvent> {
        Ok(self.follower.next(budget).await?.unwrap_or(LogEvent::Idle))
    }

    /// If it is cancelled, the commit is still made.
    async fn commit(&self, marks: &[Mark]) -> Result<()> {
        let Some(Position { offset, check }) = position_in(marks)? else { return Ok(()) };
        let member = self.member.clone();
        on_disk(move || {
            member.lock().as_mut().ok_or_else(closed)?.ack(&[(0..offset, check)])?.sync()
        })
        .await
    }
}
