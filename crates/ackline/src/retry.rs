//! The one retry loop.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use ackline_core::{Error, ErrorClass, ErrorKind, Link, Result};
use tokio::time::Instant;

/// How long a call that began before its deadline may still take to give its own answer.
const GRACE: Duration = Duration::from_secs(2);

/// How failed calls are tried again: capped exponential backoff with jitter.
///
/// A connection error reconnects at the start of the retry, and a failed reconnect costs an
/// attempt. A permanent error is never retried. When the attempts or the caller's time run out,
/// the caller sees the last error that the back end gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryPolicy {
    max_attempts: Option<u32>,
    base_delay: Duration,
    max_delay: Duration,
    factor: f64,
}

impl Default for RetryPolicy {
    /// No limit on attempts, and waits that double from 100 ms up to 10 s.
    fn default() -> Self {
        let (base_delay, max_delay) = (Duration::from_millis(100), Duration::from_secs(10));
        Self { max_attempts: None, base_delay, max_delay, factor: 2.0 }
    }
}

impl RetryPolicy {
    /// A policy that gives up after this many attempts, the first included.
    pub fn with_max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts.max(1)), ..self }
    }

    /// A policy whose first wait is this long at most.
    pub fn with_base_delay(self, base_delay: Duration) -> Self {
        Self { base_delay, ..self }
    }

    /// A policy that never waits longer than this.
    pub fn with_max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }

    /// A policy whose waits grow by this factor, which counts as 1 if it is less.
    pub fn with_factor(self, factor: f64) -> Self {
        Self { factor: factor.max(1.0), ..self }
    }

    /// The limit on attempts, if there is one.
    pub fn max_attempts(&self) -> Option<u32> {
        self.max_attempts
    }

    /// The longest first wait.
    pub fn base_delay(&self) -> Duration {
        self.base_delay
    }

    /// The longest wait.
    pub fn max_delay(&self) -> Duration {
        self.max_delay
    }

    /// By how much each wait exceeds the last.
    pub fn factor(&self) -> f64 {
        self.factor
    }

    /// The wait after this many failures: a random time between half and all of the backoff.
    pub fn delay(&self, failures: u32) -> Duration {
        let growth = self.factor.powf(f64::from(failures.saturating_sub(1))).min(1e18);
        let backoff = (self.base_delay.as_secs_f64() * growth).min(self.max_delay.as_secs_f64());
        Duration::from_secs_f64(backoff.min(1e9) * (1.0 - fastrand::f64() / 2.0))
    }
}

/// A sink or a source, with what makes calls that fail together reconnect once.
pub(crate) struct Connection<T: ?Sized> {
    link: Box<T>,
    generation: AtomicU64,
    reconnecting: tokio::sync::Mutex<()>,
    /// How many calls on it were made again.
    pub retries: Arc<AtomicU64>,
}

impl<T: Link + ?Sized> Connection<T> {
    pub fn new(link: Box<T>, retries: Arc<AtomicU64>) -> Self {
        Self { link, generation: AtomicU64::new(0), reconnecting: Default::default(), retries }
    }

    async fn renew(&self, broken: u64) -> Result<()> {
        let _turn = self.reconnecting.lock().await;
        if self.generation.load(Ordering::Acquire) == broken {
            self.link.reconnect().await?;
            self.generation.fetch_add(1, Ordering::Release);
        }
        Ok(())
    }
}

impl<T: ?Sized> Deref for Connection<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.link
    }
}

/// The attempts at one operation.
pub(crate) struct Attempts<'a, T: ?Sized = dyn Link> {
    stream: &'a str,
    policy: RetryPolicy,
    connection: Option<&'a Connection<T>>,
    deadline: Option<Instant>,
    failures: u32,
    generation: u64,
    last: Option<Error>,
}

impl<'a> Attempts<'a> {
    /// For a call that makes its own connection.
    pub fn new(stream: &'a str, policy: RetryPolicy) -> Self {
        let (connection, deadline, last) = (None, None, None);
        Self { stream, policy, connection, deadline, failures: 0, generation: 0, last }
    }
}

impl<'a, T: Link + ?Sized> Attempts<'a, T> {
    /// For a call on a sink or a source.
    pub fn on(stream: &'a str, policy: RetryPolicy, connection: &'a Connection<T>) -> Self {
        let (connection, deadline, last) = (Some(connection), None, None);
        Self { stream, policy, connection, deadline, failures: 0, generation: 0, last }
    }

    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    /// Calls until it succeeds, or the policy gives up.
    pub async fn run<V, F>(mut self, mut call: impl FnMut() -> F) -> Result<V>
    where
        F: Future<Output = Result<V>>,
    {
        loop {
            match self.attempt(call()).await {
                Ok(value) => return Ok(value),
                Err(error) => self.again(error).await?,
            }
        }
    }

    /// Makes one attempt. One that outlives the deadline is in doubt, and is told as the last error
    /// that the back end gave, which says more than a time-out.
    pub async fn attempt<V>(&mut self, call: impl Future<Output = Result<V>>) -> Result<V> {
        if let Some(connection) = self.connection {
            self.generation = connection.generation.load(Ordering::Acquire);
        }
        self.bounded(call).await
    }

    async fn bounded<V>(&self, call: impl Future<Output = Result<V>>) -> Result<V> {
        let Some(deadline) = self.deadline else { return call.await };
        tokio::time::timeout_at(deadline + GRACE, call)
            .await
            .unwrap_or_else(|_| Err(self.last.clone().unwrap_or_else(no_answer).in_doubt()))
    }

    /// Waits and reconnects for another attempt after `error`, or gives the error to report.
    pub async fn again(&mut self, mut error: Error) -> Result<()> {
        let reconnect = error.class() == ErrorClass::Connection;
        loop {
            self.failures += 1;
            let left = self.deadline.map(|end| end.saturating_duration_since(Instant::now()));
            if error.class() == ErrorClass::Permanent
                || self.policy.max_attempts.is_some_and(|most| self.failures >= most)
                || left == Some(Duration::ZERO)
            {
                return Err(error.on(self.stream));
            }
            let delay = self.policy.delay(self.failures).min(left.unwrap_or(Duration::MAX));
            // A blip is no news. An outage is, less and less often.
            if self.failures >= 4 && self.failures.is_power_of_two() {
                tracing::warn!("{}: {}; still trying", self.stream, error.message());
            } else {
                tracing::debug!("{}: {}; trying again in {delay:?}", self.stream, error.message());
            }
            self.last = Some(error);
            if let Some(connection) = self.connection {
                connection.retries.fetch_add(1, Ordering::Relaxed);
            }
            tokio::time::sleep(delay).await;
            let Some(connection) = self.connection.filter(|_| reconnect) else { return Ok(()) };
            match self.bounded(connection.renew(self.generation)).await {
                Ok(()) => return Ok(()),
                Err(failure) => error = failure,
            }
        }
    }
}

/// The error of a call that was given up before the back end said anything.
pub(crate) fn no_answer() -> Error {
    Error::new(ErrorKind::Connection, "no answer within the time limit")
        .remedy("Check that the server is running and can be reached")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_cap_with_jitter() {
        let policy = RetryPolicy::default();
        for (failures, most) in [(1, 0.1), (2, 0.2), (4, 0.8), (8, 10.0), (u32::MAX, 10.0)] {
            let waits: Vec<f64> = (0..50).map(|_| policy.delay(failures).as_secs_f64()).collect();
            assert!(waits.iter().all(|wait| (most / 2.0..=most).contains(wait)), "{waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
