//! The scripted back end as a log. A group has one member, whose shards a test moves.

use std::collections::{BTreeMap, HashMap, VecDeque};

use ackline::driver::{
    Assignment, Budget, Error, Fate, Fetched, Link, Locate, LogEvent, LogSource, Mark, Place,
    Position, Positions, Record, Result, Shard, SourceSpec, async_trait,
};
use parking_lot::Mutex;

use super::{Call, Scripted};

/// Few, so that a short test spans several batches.
const PER_FETCH: usize = 7;

#[derive(Default)]
pub(super) struct Log {
    shards: Vec<Messages>,
    commits: HashMap<String, BTreeMap<Shard, Position>>,
    moves: VecDeque<Move>,
}

#[derive(Clone, Default)]
struct Messages {
    kept: BTreeMap<u64, Record>,
    oldest: u64,
    head: u64,
}

enum Move {
    Assign(Vec<Shard>),
    Revoke(Shard),
    Lose(Shard),
}

impl Log {
    pub fn new(shards: u32) -> Self {
        Self { shards: vec![Messages::default(); shards as usize], ..Self::default() }
    }

    pub fn push(&mut self, record: Record) -> Fate {
        let sum: usize = record.key.iter().flatten().map(|byte| usize::from(*byte)).sum();
        let shard = sum % self.shards.len();
        let Messages { kept, head, .. } = &mut self.shards[shard];
        kept.insert(*head, record);
        *head += 1;
        Fate::Stored(Some(Place { shard: shard as u32, offset: *head - 1, check: 0 }))
    }

    pub fn locate(&self, at: &Locate) -> Vec<Mark> {
        let place = |(messages, number): (&Messages, u32)| {
            let shard = Shard::new(number);
            let offset = match at {
                Locate::Oldest => messages.oldest,
                Locate::Head => messages.head,
                Locate::Time(_, time) => (messages.kept.iter())
                    .find_map(|(offset, record)| (record.time >= Some(*time)).then_some(*offset))
                    .unwrap_or(messages.head),
                Locate::Committed(group) => self.commits.get(group)?.get(&shard)?.offset,
            };
            Some(Mark { shard, position: Position::at(offset) })
        };
        self.shards.iter().zip(0..).filter_map(place).collect()
    }
}

impl Scripted {
    fn change_log(&self, change: impl FnOnce(&mut Log)) {
        change(&mut self.0.state.lock().log);
        self.0.changed.notify_waiters();
    }

    /// Uses up offsets with no message, as a transaction's marker does.
    pub fn skip_offsets(&self, shard: u32, count: u64) {
        self.change_log(|log| log.shards[shard as usize].head += count);
    }

    /// Removes what lies before an offset, as retention does.
    pub fn expire(&self, shard: u32, before: u64) {
        self.change_log(|log| {
            let messages = &mut log.shards[shard as usize];
            (messages.kept, messages.oldest) = (messages.kept.split_off(&before), before);
        });
    }

    /// Gives the member these shards. Before it has joined, they are all that it gets at first.
    pub fn assign(&self, shards: &[u32]) {
        let shards = shards.iter().copied().map(Shard::new).collect();
        self.change_log(|log| log.moves.push_back(Move::Assign(shards)));
    }

    /// Asks the member for a shard.
    pub fn revoke(&self, shard: u32) {
        self.change_log(|log| log.moves.push_back(Move::Revoke(Shard::new(shard))));
    }

    /// Takes a shard from the member without asking.
    pub fn lose(&self, shard: u32) {
        self.change_log(|log| log.moves.push_back(Move::Lose(Shard::new(shard))));
    }

    /// Commits for a group, as another member would.
    pub fn set_committed(&self, group: &str, shard: u32, offset: u64) {
        self.change_log(|log| {
            log.commits
                .entry(group.to_owned())
                .or_default()
                .insert(Shard::new(shard), Position::at(offset));
        });
    }

    /// A group's commit.
    pub fn committed(&self, group: &str, shard: u32) -> Option<u64> {
        Some(self.0.state.lock().log.commits.get(group)?.get(&Shard::new(shard))?.offset)
    }
}

pub(super) struct Fetcher {
    back_end: Scripted,
    spec: SourceSpec,
    /// The next offset of each shard that is ours, once the source has joined.
    next: Mutex<Option<BTreeMap<Shard, u64>>>,
}

impl Fetcher {
    pub fn new(back_end: &Scripted, spec: &SourceSpec) -> Self {
        Self { back_end: back_end.clone(), spec: spec.clone(), next: Mutex::new(None) }
    }

    fn assignment(&self, log: &Log, shard: Shard) -> Assignment {
        let commits = self.spec.group.as_ref().and_then(|group| log.commits.get(group));
        let committed = commits.and_then(|commits| commits.get(&shard)).copied();
        let asked =
            self.spec.start.iter().find(|mark| mark.shard == shard).map(|mark| mark.position);
        let start = committed.filter(|_| !self.spec.rewind).or(asked);
        let oldest = Position::at(log.shards[shard.number as usize].oldest);
        Assignment { shard, start: start.unwrap_or(oldest), committed }
    }

    fn look(&self, log: &mut Log, budget: Budget) -> Option<Result<LogEvent>> {
        let mut next = self.next.lock();
        let all = || Move::Assign((0..log.shards.len() as u32).map(Shard::new).collect());
        let moved = self.spec.group.as_ref().and_then(|_| log.moves.pop_front());
        let moved = moved.or_else(|| next.is_none().then(all));
        let next = next.get_or_insert_default();
        match moved {
            Some(Move::Assign(shards)) => {
                let shards: Vec<_> =
                    shards.into_iter().map(|shard| self.assignment(log, shard)).collect();
                next.extend(shards.iter().map(|assigned| (assigned.shard, assigned.start.offset)));
                return Some(Ok(LogEvent::Assigned(shards)));
            }
            Some(Move::Revoke(shard)) => {
                return next.remove(&shard).map(|_| Ok(LogEvent::Revoking(vec![shard])));
            }
            Some(Move::Lose(shard)) => {
                return next.remove(&shard).map(|_| Ok(LogEvent::Lost(vec![shard])));
            }
            None if budget.messages == 0 => return None,
            None => {}
        }
        let behind =
            next.iter_mut().filter(|(shard, next)| **next < log.shards[shard.number as usize].head);
        let (&shard, next) = behind.min_by_key(|(_, next)| **next)?;
        let messages = &log.shards[shard.number as usize];
        if *next < messages.oldest {
            return Some(Err(Error::expired(
                format!("shard {}", shard.number),
                *next,
                messages.oldest,
            )));
        }
        let found: Vec<_> = messages.kept.range(*next..).take(PER_FETCH).collect();
        *next = found.last().map_or(messages.head, |(offset, _)| *offset + 1);
        if found.is_empty() {
            return Some(Ok(LogEvent::Reached(Mark { shard, position: Position::at(*next) })));
        }
        let mut positions = Positions::default();
        found.iter().for_each(|(offset, _)| positions.push(**offset, 1, 0));
        let batch = found.into_iter().map(|(_, record)| record).collect();
        Some(Ok(LogEvent::Messages(Fetched { shard, batch, positions })))
    }
}

#[async_trait]
impl Link for Fetcher {
    async fn reconnect(&self) -> Result<()> {
        self.back_end.reconnect().await
    }
}

#[async_trait]
impl LogSource for Fetcher {
    async fn fetch(&self, budget: Budget) -> Result<LogEvent> {
        self.back_end.play(Call::Fetch, budget.messages, &[]).await?;
        let found = self.back_end.poll(budget.wait, |state| self.look(&mut state.log, budget));
        found.await.unwrap_or(Ok(LogEvent::Idle))
    }

    async fn commit(&self, marks: &[Mark]) -> Result<()> {
        self.back_end.play(Call::Ack, marks.len(), &[]).await?;
        let group = self.spec.group.as_ref().expect("only a group's member commits");
        for Mark { shard, position } in marks {
            self.back_end.set_committed(group, shard.number, position.offset);
        }
        Ok(())
    }
}
