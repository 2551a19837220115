//! The queues, behind whichever protocol.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::{Builder, Uuid};

use crate::{
    Call, Fault, Right,
    journal::{Entry, Journal},
    queue::{Message, Queue, Spec},
};

#[derive(Clone)]
pub enum Refusal {
    NoQueue(String),
    NoLease,
    Exists(String),
    BadLua,
    Overloaded,
    Unauthenticated,
    Forbidden,
    NotLeader(String),
}

pub struct Incoming {
    pub queue: String,
    pub headers: HashMap<String, String>,
    pub payload: Bytes,
}

#[derive(Default)]
pub struct Stats {
    pub depth: u64,
    pub in_flight: u64,
    pub consumers: u32,
    /// The node that leads the queue, or zero outside a cluster.
    pub leader: u64,
}

pub struct Broker {
    keys: Vec<(String, Vec<Right>)>,
    pub clustered: bool,
    pub state: Mutex<State>,
    arrivals: Notify,
}

#[derive(Default)]
pub struct State {
    queues: BTreeMap<String, Queue>,
    consumers: HashMap<String, u32>,
    journal: Journal,
    node: u64,
    pub calls: HashMap<Call, u64>,
    pub faults: HashMap<Call, VecDeque<Fault>>,
    pub reasons: Vec<String>,
    pub leader: Option<String>,
    pub skew: Duration,
}

pub fn id_text(id: u128) -> String {
    Uuid::from_u128(id).to_string()
}

impl State {
    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Create(name, spec) => {
                let letters = Spec { timeout_ms: spec.timeout_ms, ..Spec::default() };
                if !name.ends_with(".dlq") {
                    self.queues
                        .extend(Queue::new(&letters).map(|dlq| (format!("{name}.dlq"), dlq)));
                }
                self.queues.extend(Queue::new(&spec).map(|queue| (name, queue)));
            }
            Entry::Delete(name) => {
                self.queues.remove(&format!("{name}.dlq"));
                self.queues.remove(&name);
            }
            Entry::Add(name, message) => {
                if let Some(queue) = self.queues.get_mut(&name) {
                    queue.push(message);
                }
            }
            Entry::Remove(..) => {}
        }
    }

    fn change(&mut self, entry: impl Fn() -> Entry) {
        self.journal.note(&entry);
        self.apply(entry());
    }

    fn stats(&self, name: &str, queue: &Queue) -> Stats {
        if self.leader.is_some() {
            return Stats { leader: 1, ..Stats::default() };
        }
        let consumers = self.consumers.get(name).copied().unwrap_or(0);
        Stats { depth: queue.depth(), in_flight: queue.in_flight(), consumers, leader: self.node }
    }
}

impl Broker {
    pub fn open(
        keys: Vec<(String, Vec<Right>)>,
        clustered: bool,
        journal: Option<&Path>,
    ) -> io::Result<Self> {
        let (journal, entries) = journal.map(Journal::open).transpose()?.unwrap_or_default();
        let mut state = State { journal, node: clustered.into(), ..State::default() };
        let mut removed = HashSet::new();
        for entry in &entries {
            if let Entry::Remove(queue, id) = entry {
                removed.insert((queue.clone(), *id));
            }
        }
        for entry in entries {
            match &entry {
                Entry::Add(queue, message) if removed.contains(&(queue.clone(), message.id)) => {}
                _ => state.apply(entry),
            }
        }
        Ok(Self { keys, clustered, state: Mutex::new(state), arrivals: Notify::new() })
    }

    pub fn rights(&self, key: Option<&str>) -> Result<&[Right], Refusal> {
        if self.keys.is_empty() {
            return Ok(&[Right::Admin]);
        }
        let known = self.keys.iter().find(|known| Some(&*known.0) == key);
        Ok(&known.ok_or(Refusal::Unauthenticated)?.1)
    }

    /// Counts a request, checks its key, and gives the fault that its protocol must act out.
    pub fn admit(&self, call: Call, key: Option<&str>) -> Result<Option<Fault>, Refusal> {
        let mut state = self.state.lock();
        *state.calls.entry(call).or_default() += 1;
        let needed = match call {
            Call::Enqueue | Call::BatchEnqueue => Right::Produce,
            Call::Consume | Call::Ack | Call::Nack => Right::Consume,
            Call::Stats | Call::Administer => Right::Admin,
        };
        if !self.rights(key)?.iter().any(|right| [needed, Right::Admin].contains(right)) {
            return Err(Refusal::Forbidden);
        }
        match state.faults.get_mut(&call).and_then(VecDeque::pop_front) {
            Some(Fault::Overloaded) => Err(Refusal::Overloaded),
            fault => Ok(fault),
        }
    }

    /// Makes changes, and journals them before anybody hears of them.
    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = edit(&mut state);
        state.journal.write();
        self.arrivals.notify_waiters();
        result
    }

    pub fn create(&self, name: &str, spec: &Spec) -> Result<(), Refusal> {
        Queue::new(spec).ok_or(Refusal::BadLua)?;
        self.edit(|state| match state.queues.contains_key(name) {
            true => Err(Refusal::Exists(name.to_owned())),
            false => {
                state.change(|| Entry::Create(name.to_owned(), spec.clone()));
                Ok(())
            }
        })
    }

    pub fn delete(&self, name: &str) -> Result<(), Refusal> {
        self.edit(|state| {
            state.queues.get(name).ok_or_else(|| Refusal::NoQueue(name.to_owned()))?;
            state.change(|| Entry::Delete(name.to_owned()));
            Ok(())
        })
    }

    pub fn stats(&self, name: &str) -> Result<Stats, Refusal> {
        let state = self.state.lock();
        if let Some(kind) = name.strip_prefix("calls.") {
            let counted = state.calls.iter().find(|(call, _)| format!("{call:?}") == kind);
            return Ok(Stats { depth: counted.map_or(0, |(_, count)| *count), ..Stats::default() });
        }
        let queue = state.queues.get(name).ok_or_else(|| Refusal::NoQueue(name.to_owned()))?;
        Ok(state.stats(name, queue))
    }

    pub fn list(&self) -> Vec<(String, Stats)> {
        let state = self.state.lock();
        state.queues.iter().map(|(name, queue)| (name.clone(), state.stats(name, queue))).collect()
    }

    pub fn enqueue(
        &self,
        messages: Vec<Incoming>,
        fault: Option<&Fault>,
    ) -> Vec<Result<String, Refusal>> {
        let millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let add = |state: &mut State, index, Incoming { queue: name, headers, payload }| {
            if fault == Some(&Fault::OverloadedEntry(index)) {
                return Err(Refusal::Overloaded);
            }
            let Some(queue) = state.queues.get_mut(&name) else {
                return Err(Refusal::NoQueue(name));
            };
            let key = queue.hooks.key_header.as_ref().and_then(|header| headers.get(header));
            let fairness_key = key.map_or("default", String::as_str).to_owned();
            let mut random = [0; 10];
            fastrand::fill(&mut random);
            let id = Builder::from_unix_timestamp_millis(millis, &random).into_uuid().as_u128();
            let message = Message { id, headers, payload, fairness_key, attempts: 0 };
            state.journal.note(|| Entry::Add(name, message.clone()));
            queue.push(message);
            Ok(id_text(id))
        };
        self.edit(|state| {
            messages.into_iter().enumerate().map(|(index, each)| add(state, index, each)).collect()
        })
    }

    /// Acks each queue and id, or nacks it if it has a reason.
    pub fn settle(
        &self,
        entries: Vec<(String, String, Option<String>)>,
    ) -> Vec<Result<(), Refusal>> {
        let settle = |state: &mut State, (name, id, reason): (String, String, Option<String>)| {
            let (queue, id) = (state.queues.get_mut(&name)?, id.parse::<Uuid>().ok()?.as_u128());
            let mut message = queue.end_lease(id)?;
            if let Some(reason) = reason {
                if self.clustered {
                    return None;
                }
                message.attempts += 1;
                let dead = queue.hooks.is_dead(message.attempts, &reason);
                state.reasons.push(reason);
                if !dead {
                    queue.push(message);
                    return Some(());
                }
                state.change(|| Entry::Add(format!("{name}.dlq"), message.clone()));
            }
            state.journal.note(|| Entry::Remove(name, id));
            (!self.clustered).then_some(())
        };
        self.edit(|state| {
            entries.into_iter().map(|entry| settle(state, entry).ok_or(Refusal::NoLease)).collect()
        })
    }

    pub fn expire(&self) {
        let mut state = self.state.lock();
        let now = Instant::now() + state.skew;
        if state.queues.values_mut().fold(false, |any, queue| queue.expire(now) | any) {
            self.arrivals.notify_waiters();
        }
    }

    pub fn subscribe(self: &Arc<Self>, queue: String) -> Result<Subscriber, Refusal> {
        let mut state = self.state.lock();
        if let Some(leader) = &state.leader {
            return Err(Refusal::NotLeader(leader.clone()));
        }
        *state.consumers.entry(queue.clone()).or_default() += 1;
        Ok(Subscriber { broker: self.clone(), queue })
    }
}

pub struct Subscriber {
    broker: Arc<Broker>,
    pub queue: String,
}

impl Subscriber {
    /// Leases at least one message, and at most this many. Cancelling it leases none.
    pub async fn next(&self, most: usize) -> Vec<Message> {
        loop {
            let arrival = self.broker.arrivals.notified();
            {
                let mut state = self.broker.state.lock();
                let now = Instant::now() + state.skew;
                if let Some(queue) = state.queues.get_mut(&self.queue) {
                    let messages: Vec<_> = (0..most).map_while(|_| queue.lease(now)).collect();
                    if !messages.is_empty() {
                        return messages;
                    }
                }
            }
            arrival.await;
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.broker
            .state
            .lock()
            .consumers
            .entry(self.queue.clone())
            .and_modify(|count| *count -= 1);
    }
}
