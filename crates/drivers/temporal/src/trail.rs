//! Reading a stream in order, from run to run.
//!
//! It reads by queries alone. A waiting poll is an update, which adds five events and a copy of its
//! page to the history, and of which a run takes only 10 at a time and 2,000 in all. So a trail asks
//! the server how long the history is, and the worker for items only once it has grown.
//!
//! Every call names its run, and a closed run is read to its end before the next is begun.

use std::collections::VecDeque;

use ackline_core::{Error, ErrorKind, Position, Result};

use crate::{
    client::Client,
    item::fingerprint,
    lineage::{Birth, Break, Route, replaced},
    page::Page,
    wire::Run,
};

pub struct Trail {
    run: String,
    /// Names the workflow.
    first_run: String,
    /// The next offset, or `None` for the oldest kept.
    next: Option<u64>,
    /// The runs that are known to follow.
    ahead: VecDeque<Birth>,
    /// The run as it was just before the last poll.
    state: Run,
    /// That poll reached the head.
    drained: bool,
    restarts: bool,
}

pub enum Step {
    /// The next items, if any. `lost` items before them were truncated.
    Page { page: Page, lost: u64 },
    /// Nothing has happened since the last page.
    Quiet,
    /// The trail is now at the beginning of a run that does not continue the stream.
    Restarted { by_reset: bool },
    /// The last run is closed and drained.
    End,
}

impl Trail {
    /// At an offset of this run.
    pub fn new(run: Run, next: Option<u64>, restarts: bool) -> Self {
        let (id, first_run) = (run.id().to_owned(), run.first_run.clone());
        Self {
            run: id,
            first_run,
            next,
            ahead: VecDeque::new(),
            state: run,
            drained: false,
            restarts,
        }
    }

    /// At a position in the `current` run or an earlier one. With `comparable`, offsets must rise
    /// all the way to the current run, as a reader needs that ends at one of its offsets.
    pub async fn resume(
        client: &Client,
        current: Run,
        at: Position,
        comparable: bool,
    ) -> Result<Self> {
        let pinned = client.config().run.is_some();
        let mut trail = Self::new(current, Some(at.offset), client.config().restarts);
        if at.check == 0 {
            return Ok(trail);
        }
        let route = Route::find(client, at.check, &trail.run).await?;
        match route.unbroken(at.offset, if comparable || pinned { usize::MAX } else { 0 }) {
            Ok(Route { from: Some(run), runs }) if !pinned => {
                (trail.run, trail.ahead) = (run, runs)
            }
            Ok(_) => {}
            Err(_) if pinned => {
                let text =
                    format!("the cursor is of a run that does not lead to run {}", trail.run);
                return Err(Error::new(ErrorKind::Cursor, text)
                    .remedy("Leave `run` out of the address, or start without the cursor"));
            }
            Err(broken) => drop(trail.restart(client, broken)?),
        }
        Ok(trail)
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    pub fn first_run(&self) -> &str {
        &self.first_run
    }

    pub fn state(&self) -> &Run {
        &self.state
    }

    pub fn position(&self) -> Position {
        Position { offset: self.next.unwrap_or(0), check: fingerprint(&self.run) }
    }

    /// Makes the next step poll. A signal that comes while the worker is busy does not lengthen the
    /// history at once.
    pub fn expect_news(&mut self) {
        self.drained = false;
    }

    /// Cancelling it loses nothing.
    pub async fn step(&mut self, client: &Client) -> Result<Step> {
        loop {
            let unreadable = match self.read(client).await {
                Ok(Some(step)) => return Ok(step),
                Ok(None) => None,
                // Throttling and outages pass, while a deleted run or its retired code stays away.
                Err(error) if self.may_be_for_good(&error) => Some(error),
                Err(error) => return Err(error),
            };
            if client.config().run.is_some() {
                return unreadable.map_or(Ok(Step::End), Err);
            }
            let route = match self.route(client).await? {
                route if route.runs.is_empty() => return unreadable.map_or(Ok(Step::End), Err),
                route => route,
            };
            // Where nothing was read, nothing can come twice.
            let hops = usize::from(self.next != Some(0) || unreadable.is_some());
            let mut runs = match (route.unbroken(self.position().offset, hops), unreadable) {
                (Ok(route), None) => route.runs,
                (Ok(route), Some(error)) => {
                    // An answer for a later run shows that it is not just the worker that is away.
                    client.head(&route.runs[route.runs.len() - 1].run).await?;
                    let (name, cause) = (client.config().address(), error.message());
                    tracing::warn!(
                        "{name}: {cause}; reading on in the run that was handed its stream"
                    );
                    route.runs
                }
                (Err(_), Some(error)) if error.kind() == ErrorKind::Transient => return Err(error),
                (Err(broken), _) => return self.restart(client, broken),
            };
            self.enter(&mut runs);
        }
    }

    /// `None` once the run is closed and drained.
    async fn read(&mut self, client: &Client) -> Result<Option<Step>> {
        if self.drained && self.state.is_closed() {
            return Ok(None);
        }
        let state = client.run(&self.run).await?;
        if self.drained && !state.is_closed() && state.history_events == self.state.history_events {
            return Ok(Some(Step::Quiet));
        }
        (self.state, self.drained) = (state, false);
        let page = client.poll(&self.run, self.next.unwrap_or(0)).await?;
        let asked = self.next.unwrap_or(page.first);
        let Some(lost) = page.first.checked_sub(asked) else {
            let text =
                format!("offset {asked} lies past the end of the stream, which is {}", page.end());
            return Err(Error::new(ErrorKind::Cursor, text));
        };
        (self.next, self.drained) = (Some(page.end()), !page.more);
        Ok(Some(Step::Page { page, lost }))
    }

    fn may_be_for_good(&self, error: &Error) -> bool {
        let closed = self.state.id() == self.run && self.state.is_closed();
        match error.kind() {
            ErrorKind::NotFound => true,
            ErrorKind::Other | ErrorKind::Unsupported => closed,
            ErrorKind::Transient => closed && error.is_in_doubt(),
            _ => false,
        }
    }

    /// The way on from this run, which is empty if it is the last.
    async fn route(&mut self, client: &Client) -> Result<Route> {
        if !self.ahead.is_empty() {
            return Ok(Route {
                from: Some(self.run.clone()),
                runs: std::mem::take(&mut self.ahead),
            });
        }
        let current = client.current().await?;
        if current.first_run != self.first_run {
            return Err(replaced(current.id()));
        }
        Route::find(client, self.position().check, current.id()).await
    }

    fn enter(&mut self, runs: &mut VecDeque<Birth>) -> bool {
        let birth = runs.pop_front().expect("a way on has a run");
        (self.run, self.ahead, self.drained) = (birth.run, std::mem::take(runs), false);
        birth.by_reset
    }

    fn restart(&mut self, client: &Client, mut broken: Break) -> Result<Step> {
        if !self.restarts {
            return Err(broken.error(self.position().offset));
        }
        let name = client.config().address();
        tracing::warn!("{name}: {}; going on from the beginning of that run", broken.cause);
        self.next = None;
        Ok(Step::Restarted { by_reset: self.enter(&mut broken.runs) })
    }
}
