//! What a folder's journal says.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::assembly::{Age, Assembly, Key};

/// How many earlier versions of a path are known. An even older one is set aside once more.
const REMEMBERED: usize = 32;

/// The newest whole version of a path.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placed {
    pub hash: String,
    pub size: u64,
    pub age: Age,
    /// The receiver wrote the file, and did not just find it there.
    pub ours: bool,
    pub work: Work,
    /// The start of the hash of each other finished version, and its modification time.
    pub past: Vec<(String, Option<i64>)>,
}

/// Whether a handler has had it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    None,
    Due,
    Done,
}

impl Placed {
    pub fn remember(&mut self, hash: &str, age: Age) {
        self.past.retain(|(start, _)| !hash.starts_with(start));
        self.past.push((hash.chars().take(32).collect(), age.modified));
        if self.past.len() > REMEMBERED {
            self.past.remove(0);
        }
    }

    /// Content that comes back with a later time, or after the placed version, is a new version.
    pub fn had(&self, hash: &str, age: Age) -> bool {
        !self.age.is_before(age)
            && self
                .past
                .iter()
                .any(|(start, time)| hash.starts_with(start) && age.modified <= *time)
    }
}

/// How far the folder has read one stream, alone or in one group.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    pub cursor: Option<String>,
    /// The group has acked messages that this folder never got.
    pub has_gaps: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// With `None` it is placed, set aside or discarded.
    Assembly(Key, Option<Box<Assembly>>),
    Placed(String, Placed),
    Reading(String, Reading),
}

#[derive(Default)]
pub struct State {
    pub assemblies: BTreeMap<Key, Assembly>,
    pub placed: HashMap<String, Placed>,
    pub readings: HashMap<String, Reading>,
}

impl State {
    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Assembly(key, Some(assembly)) => _ = self.assemblies.insert(key, *assembly),
            Entry::Assembly(key, None) => _ = self.assemblies.remove(&key),
            Entry::Placed(path, placed) => _ = self.placed.insert(path, placed),
            Entry::Reading(name, reading) => _ = self.readings.insert(name, reading),
        }
    }

    pub fn assembly_entry(&self, key: &Key) -> Entry {
        Entry::Assembly(key.clone(), self.assemblies.get(key).cloned().map(Box::new))
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let placed = self.placed.iter().map(|(path, it)| Entry::Placed(path.clone(), it.clone()));
        let readings =
            self.readings.iter().map(|(name, it)| Entry::Reading(name.clone(), it.clone()));
        self.assemblies.keys().map(|key| self.assembly_entry(key)).chain(placed).chain(readings)
    }

    pub fn versions(&self, path: &str) -> impl Iterator<Item = (&Key, &Assembly)> {
        let first = Key { path: path.to_owned(), hash: String::new() };
        self.assemblies.range(first..).take_while(move |(key, _)| key.path == path)
    }

    /// Whether another version of its path is whole and newer.
    pub fn is_older(&self, key: &Key, age: Age) -> bool {
        self.placed.get(&key.path).is_some_and(|it| it.hash != key.hash && age.is_before(it.age))
    }

    /// Whether the folder needs it no more: it is older, or came again after its file was removed.
    pub fn is_overtaken(&self, key: &Key, age: Age) -> bool {
        let repeats = |it: &Placed| it.hash == key.hash && age.modified <= it.age.modified;
        self.is_older(key, age) || self.placed.get(&key.path).is_some_and(repeats)
    }

    /// The versions that lack chunks and are needed.
    pub fn unfinished(&self) -> impl Iterator<Item = (&Key, &Assembly)> {
        self.assemblies
            .iter()
            .filter(|(key, it)| it.size.is_none() && !self.is_overtaken(key, it.age))
    }
}
