//! The stream as a log of one shard, with no groups.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use ackline_core::{
    Assignment, BatchBuilder, Budget, Error, ErrorKind, Fetched, Link, LogEvent, LogSource, Mark,
    Position, Positions, Result, SourceSpec, async_trait,
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use crate::{
    SHARD,
    client::Client,
    item::Decoder,
    lineage::Route,
    page::Page,
    trail::{Step, Trail},
};

/// The rest after reaching the head. Shorter costs the worker more queries, for fewer items each.
const LEAST_REST: Duration = Duration::from_millis(20);

pub struct Subscriber {
    client: Client,
    state: Mutex<State>,
    ended: AtomicBool,
}

struct State {
    trail: Trail,
    /// Where a reader ends that does not follow. What comes later is not its concern.
    end: Option<u64>,
    events: VecDeque<LogEvent>,
    /// Nothing follows `events`.
    done: bool,
    last_item: Instant,
    due: Instant,
}

impl Subscriber {
    /// Reads the first page too, so that a missing worker or a truncated start fails here.
    pub async fn open(client: Client, spec: &SourceSpec) -> Result<Self> {
        let current = client.current().await?;
        let end = spec.end.as_ref().and_then(|end| end.first()).map(|end| end.position);
        if let Some(end) = end {
            let route = Route::find(&client, end.check, current.id()).await?;
            route.unbroken(end.offset, usize::MAX).map_err(|broken| broken.error(end.offset))?;
        }
        let trail = match spec.start.first() {
            Some(start) => Trail::resume(&client, current, start.position, end.is_some()).await?,
            None => Trail::new(current, None, client.config().restarts),
        };
        let (now, end) = (Instant::now(), end.map(|end| end.offset));
        let mut state =
            State { trail, end, events: VecDeque::new(), done: false, last_item: now, due: now };
        let start = loop {
            if let Some(start) = state.step(&client).await? {
                break start;
            }
        };
        let assignment = Assignment { shard: SHARD, start, committed: None };
        state.events.push_front(LogEvent::Assigned(vec![assignment]));
        Ok(Self { client, state: Mutex::new(state), ended: AtomicBool::new(false) })
    }
}

impl State {
    /// Gives the position from which it has read, unless the step was one into another run.
    async fn step(&mut self, client: &Client) -> Result<Option<Position>> {
        let mut from = self.trail.position();
        let mut rests = true;
        match self.trail.step(client).await? {
            Step::Page { page, lost: 0 } => {
                from = Position { offset: page.first, ..self.trail.position() };
                self.deliver(client, &page)?;
                self.done = self.end.is_some_and(|end| page.end() >= end);
                rests = !page.more && !self.trail.state().is_closed();
            }
            Step::Page { page, lost } => {
                return Err(Error::expired("the workflow's stream", page.first - lost, page.first)
                    .remedy("They were truncated. To accept that, start from the beginning"));
            }
            Step::Quiet => {}
            Step::Restarted { .. } => return Ok(None),
            Step::End => self.done = true,
        }
        if rests {
            let rest = (self.last_item.elapsed() / 8).max(LEAST_REST);
            self.due = Instant::now() + rest.min(client.config().poll_interval);
        }
        Ok(Some(from))
    }

    fn deliver(&mut self, client: &Client, page: &Page) -> Result<()> {
        let (config, position) = (client.config(), self.trail.position());
        let (mut batch, mut positions) = (BatchBuilder::default(), Positions::default());
        let mut decoder = Decoder::default();
        for (item, offset) in page.items.iter().zip(page.first..) {
            if config.reads(&item.topic) {
                let read = decoder.read(item, config.topic().is_none());
                batch.push(read.map_err(|error| error.context(format!("offset {offset}")))?.0);
                positions.push(offset, 1, position.check);
            }
        }
        if !batch.is_empty() {
            self.last_item = Instant::now();
            let fetched = Fetched { shard: SHARD, batch: batch.finish(), positions };
            self.events.push_back(LogEvent::Messages(fetched));
        }
        if page.items.last().is_some_and(|item| !config.reads(&item.topic)) {
            self.events.push_back(LogEvent::Reached(Mark { shard: SHARD, position }));
        }
        Ok(())
    }
}

#[async_trait]
impl Link for Subscriber {
    async fn reconnect(&self) -> Result<()> {
        self.client.reconnect();
        Ok(())
    }
}

#[async_trait]
impl LogSource for Subscriber {
    async fn fetch(&self, budget: Budget) -> Result<LogEvent> {
        let mut state = self.state.lock().await;
        let limit = Instant::now() + budget.wait;
        while state.events.is_empty() && !state.done && budget.messages > 0 {
            if state.due > Instant::now() {
                sleep_until(state.due.min(limit)).await;
            }
            if state.due <= Instant::now() {
                state.step(&self.client).await?;
            }
            if limit <= Instant::now() {
                break;
            }
        }
        let event = state.events.pop_front();
        self.ended.store(state.done && state.events.is_empty(), Relaxed);
        Ok(event.unwrap_or(LogEvent::Idle))
    }

    async fn commit(&self, _marks: &[Mark]) -> Result<()> {
        Err(no_groups())
    }

    fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }
}

pub fn no_groups() -> Error {
    Error::new(ErrorKind::Unsupported, "a workflow's stream has no groups")
        .remedy("Read without one, and keep your place in a cursor (--cursor-file, checkpoint)")
}
