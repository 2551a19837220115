//! One queue's messages and leases.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::hooks::Hooks;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    pub on_enqueue: String,
    pub on_failure: String,
    /// Zero for 30 s.
    pub timeout_ms: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    pub id: u128,
    pub headers: HashMap<String, String>,
    pub payload: Bytes,
    pub fairness_key: String,
    pub attempts: u32,
}

pub struct Queue {
    pub hooks: Hooks,
    timeout: Duration,
    /// The waiting messages of each fairness key, and the keys in their turn.
    waiting: HashMap<String, VecDeque<Message>>,
    turns: VecDeque<String>,
    leased: HashMap<u128, Message>,
    /// When each lease ends, with its message and attempt. Some have been settled since.
    ends: VecDeque<(Instant, u128, u32)>,
}

impl Queue {
    /// `None` if a hook is not valid.
    pub fn new(spec: &Spec) -> Option<Self> {
        let millis = if spec.timeout_ms == 0 { 30_000 } else { spec.timeout_ms };
        Some(Self {
            hooks: Hooks::read(&spec.on_enqueue, &spec.on_failure)?,
            timeout: Duration::from_millis(millis),
            waiting: HashMap::new(),
            turns: VecDeque::new(),
            leased: HashMap::new(),
            ends: VecDeque::new(),
        })
    }

    pub fn in_flight(&self) -> u64 {
        self.leased.len() as u64
    }

    pub fn depth(&self) -> u64 {
        self.waiting.values().map(|messages| messages.len() as u64).sum::<u64>() + self.in_flight()
    }

    pub fn push(&mut self, message: Message) {
        if let Some(messages) = self.waiting.get_mut(&message.fairness_key) {
            return messages.push_back(message);
        }
        self.turns.push_back(message.fairness_key.clone());
        self.waiting.insert(message.fairness_key.clone(), [message].into());
    }

    pub fn lease(&mut self, now: Instant) -> Option<Message> {
        let key = self.turns.pop_front()?;
        let messages = self.waiting.get_mut(&key)?;
        let message = messages.pop_front()?;
        match messages.is_empty() {
            true => _ = self.waiting.remove(&key),
            false => self.turns.push_back(key),
        }
        self.ends.push_back((now + self.timeout, message.id, message.attempts));
        self.leased.insert(message.id, message.clone());
        Some(message)
    }

    pub fn end_lease(&mut self, id: u128) -> Option<Message> {
        self.leased.remove(&id)
    }

    /// Tells whether any lease ran out.
    pub fn expire(&mut self, now: Instant) -> bool {
        let mut any = false;
        while let Some((_, id, attempts)) = self.ends.pop_front_if(|(end, ..)| *end <= now) {
            if self.leased.get(&id).is_some_and(|message| message.attempts == attempts)
                && let Some(message) = self.leased.remove(&id)
            {
                self.push(Message { attempts: attempts + 1, ..message });
                any = true;
            }
        }
        any
    }
}
