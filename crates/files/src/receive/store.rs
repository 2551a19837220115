//! The folder on disk. Every call here may block.
//!
//! ```text
//! .ackline/journal    what is stored of each version, what is placed, and how far reading has come
//! .ackline/partial/   the versions that are being put together
//! .ackline/aside/     messages that gave no chunk, and whole files that did not get their path
//! ```
//!
//! A commit takes three steps, each synced before the next: the data, the journal's record of it,
//! and the renames of what is whole. Messages are acked after that. So the journal never claims
//! bytes that are not there, no file appears before its bytes are on the disk, and a version that
//! the journal calls whole and that has no data file has been renamed, unless a user removed it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    fs::File,
    path::Path,
    sync::Arc,
    time::Duration,
};

use ackline::{Error, ErrorKind, RecordRef, Result, Time};

use super::{
    aside,
    assembly::{Age, Assembly, Files, Key},
    inspect::Verdict,
    state::{Entry, Reading, State, Work},
    target::Target,
};
use crate::{
    Chunk, Control, ReceiveOptions, ReceiveReport, SetAside,
    dir::{self, Dir},
    journal::Journal,
    path::STATE,
};

/// How many files stay open for one sync. Some systems allow a process only 256.
const OPEN_FILES: usize = 96;
/// How long a version that was overtaken waits for its missing chunks.
const KEEP_ABANDONED: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long an endless run lets a file lack chunks before it says so.
const OVERDUE: Duration = Duration::from_secs(60);
/// How many causes for setting a message aside are logged as warnings, and not only for debugging.
const WARNINGS: usize = 100;

pub struct Store {
    pub(super) state: State,
    pub(super) target: Target,
    pub(super) partial: Dir,
    pub(super) aside: Arc<Dir>,
    journal: Journal,
    pub(super) control: Control,
    pub(super) overwrite: bool,
    pub(super) has_handler: bool,
    /// The report may be a long time coming, so its news is logged too.
    pub(super) endless: bool,

    /// What the next commit syncs, records, and then removes from `partial` and `aside`.
    written: HashMap<Key, Files>,
    kept: Vec<File>,
    pub(super) changed: BTreeSet<Key>,
    pub(super) entries: Vec<Entry>,
    pub(super) spent: Vec<String>,
    pub(super) stale: Vec<String>,
    /// The new chunks since the last commit, and their bytes.
    fresh: (u64, u64),

    /// Verified versions that wait for their path, in the order in which they became whole.
    pub(super) whole: Vec<Key>,
    pub(super) blocked: BTreeMap<Key, SetAside>,
    /// The paths that wait for the handler, and with them those that it has.
    pub(super) due: VecDeque<String>,
    pub(super) busy: HashSet<String>,
    pub(super) failed: BTreeMap<String, String>,
    /// The placed paths, by their lower case.
    pub(super) folded: HashMap<String, String>,
    /// Versions that this run has added to or overtaken, and whether it has said what they lack.
    pub(super) met: HashMap<Key, bool>,
    /// Messages that wait for a key, and the codec's revision when each was last tried.
    pub(super) undecrypted: BTreeMap<String, Option<u64>>,
    said_no_key: bool,
    said_bad: bool,
    said_causes: HashSet<String>,
    pub(super) report: ReceiveReport,
}

impl Store {
    pub fn open(
        folder: &Path,
        options: &ReceiveOptions,
        endless: bool,
        control: Control,
    ) -> Result<Self> {
        let child = |dir: &Dir, name| dir.make_child(name).map_err(dir.failure("make", name));
        let root = Dir::create(folder)?;
        let own = child(&root, STATE)?;
        let (partial, aside) = (child(&own, "partial")?, child(&own, "aside")?);
        root.sync().and_then(|()| own.sync())?;
        let mut state = State::default();
        let journal =
            Journal::open(own, "receiver", |entry| state.apply(entry))?.ok_or_else(|| {
                Error::new(
                    ErrorKind::Conflict,
                    format!("another receiver is writing to {folder:?}"),
                )
                .remedy("Stop it, or give this one another folder or a prefix")
            })?;
        let mut store = Self {
            folded: state.placed.keys().map(|path| (path.to_lowercase(), path.clone())).collect(),
            state,
            target: Target::new(root),
            partial,
            aside: Arc::new(aside),
            journal,
            control,
            overwrite: options.overwrite,
            has_handler: options.processing.is_some(),
            endless,
            written: HashMap::new(),
            kept: Vec::new(),
            changed: BTreeSet::new(),
            entries: Vec::new(),
            spent: Vec::new(),
            stale: Vec::new(),
            fresh: (0, 0),
            whole: Vec::new(),
            blocked: BTreeMap::new(),
            due: VecDeque::new(),
            busy: HashSet::new(),
            failed: BTreeMap::new(),
            met: HashMap::new(),
            undecrypted: BTreeMap::new(),
            said_no_key: false,
            said_bad: false,
            said_causes: HashSet::new(),
            report: ReceiveReport::default(),
        };
        store.recover(options.discard_unfinished)?;
        Ok(store)
    }

    fn recover(&mut self, discard: bool) -> Result<()> {
        let mut unknown: HashSet<_> = self.partial.names()?.into_iter().collect();
        let mut lost = Vec::new();
        for (key, assembly) in &self.state.assemblies {
            let data = unknown.remove(&key.name());
            let spill = !assembly.has_spill() || unknown.remove(&key.spill_name());
            if assembly.size.is_some() {
                self.whole.push(key.clone());
            } else if discard || !data || !spill {
                tracing::warn!("discarding the unfinished {}", assembly.unfinished(key));
                lost.push(key.clone());
            }
        }
        unknown.iter().try_for_each(|name| self.partial.remove(name))?;
        lost.iter().for_each(|key| self.forget(key));
        self.whole.sort_by_key(|key| self.state.assemblies[key].age);
        self.resume()?;
        self.tend();
        self.commit()
    }

    /// Drops an assembly. Its spill, and its data unless that is whole, go once the journal has.
    pub(super) fn forget(&mut self, key: &Key) {
        if let Some(assembly) = self.state.assemblies.remove(key) {
            self.spent.extend(assembly.size.is_none().then(|| key.name()));
            self.spent.extend(assembly.has_spill().then(|| key.spill_name()));
        }
        self.met.remove(key);
        self.blocked.remove(key);
        self.changed.insert(key.clone());
    }

    /// Takes a message, which may be acked after the next commit. `place` says where it came from.
    pub fn take(
        &mut self,
        record: RecordRef<'_>,
        verdict: Verdict,
        place: impl FnOnce() -> String,
    ) -> Result<()> {
        match verdict {
            Verdict::Chunk(key) => self.add(key, &record)?,
            Verdict::Skipped => self.report.skipped += 1,
            Verdict::Bad(why) => {
                let name = self.keep(record, format!("{}: {why}", place()))?;
                self.note_bad(&name, &why);
            }
            Verdict::Undecrypted(why) => {
                let name = self.keep(record, format!("{}: {why}", place()))?;
                self.undecrypted.insert(name, None);
            }
        }
        if self.written.len() + self.kept.len() >= OPEN_FILES { self.commit() } else { Ok(()) }
    }

    /// Takes what has become of a message that was kept as `name`.
    pub fn retake(
        &mut self,
        name: String,
        record: RecordRef<'_>,
        verdict: Verdict,
        revision: u64,
    ) -> Result<()> {
        let waited = self.undecrypted.remove(&name).is_some();
        match verdict {
            Verdict::Chunk(_) => {
                self.take(record, verdict, String::new)?;
                self.stale.push(name);
            }
            Verdict::Undecrypted(why) => {
                if !std::mem::replace(&mut self.said_no_key, true) {
                    let place = &self.aside.path;
                    tracing::warn!("keeping messages in {place:?} until their key comes: {why}");
                }
                self.undecrypted.insert(name, Some(revision));
            }
            Verdict::Bad(why) if waited => self.note_bad(&name, &why),
            Verdict::Bad(why) => {
                if !std::mem::replace(&mut self.said_bad, true) {
                    let place = &self.aside.path;
                    tracing::warn!("{place:?} holds messages that an earlier run set aside: {why}");
                }
            }
            Verdict::Skipped => {}
        }
        Ok(())
    }

    fn keep(&mut self, record: RecordRef<'_>, cause: String) -> Result<String> {
        let (name, file) = aside::write(&self.aside, record, cause)?;
        self.stale.retain(|spent| *spent != name);
        self.kept.push(file);
        Ok(name)
    }

    fn note_bad(&mut self, name: &str, why: &str) {
        self.report.set_aside += 1;
        let place = self.aside.path.join(name);
        match self.said_causes.len() < WARNINGS && self.said_causes.insert(why.to_owned()) {
            true => tracing::warn!("a message is set aside as {place:?}: {why}"),
            false => tracing::debug!("a message is set aside as {place:?}: {why}"),
        }
    }

    fn add(&mut self, key: Key, record: &RecordRef<'_>) -> Result<()> {
        let (chunk, now) = (Chunk::parse(record.value.unwrap_or_default())?, Time::now().nanos());
        let age = Age { modified: nanos(chunk.mtime), sent: record.time.map_or(now, Time::nanos) };
        let is_new = !self.state.assemblies.contains_key(&key);
        let is_duplicate = match self.state.assemblies.get_mut(&key) {
            Some(whole) if whole.size.is_some() => {
                self.changed.extend((age.modified > whole.age.modified).then(|| key.clone()));
                whole.age.modified = whole.age.modified.max(age.modified);
                true
            }
            Some(_) => false,
            None => self.is_finished(&key, age),
        };
        if is_duplicate {
            self.report.duplicates += 1;
            return Ok(());
        }
        let failure = |cause| {
            let action = format!("store {chunk:?} in {:?}", self.partial.path);
            Error::io(action, &cause)
        };
        let mut files = match self.written.remove(&key) {
            Some(files) => files,
            None => Files::open(&self.partial, &key, is_new).map_err(failure)?,
        };
        let assembly =
            self.state.assemblies.entry(key.clone()).or_insert_with(|| Assembly::new(age));
        (assembly.age, assembly.touched) = (assembly.age.latest(age), now);
        if assembly.add(&chunk, &mut files, &self.partial).map_err(failure)? {
            self.fresh = (self.fresh.0 + 1, self.fresh.1 + chunk.data.len() as u64);
        } else {
            self.report.duplicates += 1;
        }
        match assembly.size {
            Some(_) => self.whole.push(key.clone()),
            None => _ = self.met.insert(key.clone(), false),
        }
        self.changed.insert(key.clone());
        self.written.insert(key, files);
        Ok(())
    }

    /// A file that was removed is received again, unless a handler has had it.
    fn is_finished(&mut self, key: &Key, age: Age) -> bool {
        let Some(placed) = self.state.placed.get(&key.path) else { return false };
        if placed.hash != key.hash || age.modified > placed.age.modified {
            return placed.had(&key.hash, age);
        }
        let work = placed.work;
        if work != Work::Done
            && !self.busy.contains(&key.path)
            && self.target.stat(&key.path).is_none()
        {
            return false;
        }
        if work == Work::None && self.has_handler {
            self.set_work(&key.path, Work::Due);
        }
        true
    }

    pub fn reading(&self, name: &str) -> Reading {
        self.state.readings.get(name).cloned().unwrap_or_default()
    }

    /// It counts from the next commit, so all that lies before its cursor must have been taken.
    pub fn note_reading(&mut self, name: &str, change: impl FnOnce(&mut Reading)) {
        let reading = self.state.readings.entry(name.to_owned()).or_default();
        change(reading);
        self.entries.push(Entry::Reading(name.to_owned(), reading.clone()));
    }

    /// Makes all that was taken durable, and places what is whole. After an error the store must
    /// not be used: a second sync proves nothing.
    pub fn commit(&mut self) -> Result<()> {
        let (written, kept) = (std::mem::take(&mut self.written), std::mem::take(&mut self.kept));
        let data = written.values().flat_map(|files| [Some(&files.data), files.spill.as_ref()]);
        let folders = [
            (!written.is_empty()).then_some(&self.partial.file),
            (!kept.is_empty()).then_some(&self.aside.file),
        ];
        let files: Vec<_> = data.chain(folders).flatten().chain(&kept).collect();
        dir::sync_all(&files).map_err(self.partial.failure("sync", ""))?;
        drop((written, kept));
        self.record()?;
        let (chunks, bytes) = std::mem::take(&mut self.fresh);
        self.control.count(|progress| {
            progress.chunks += chunks;
            progress.bytes += bytes;
        });
        if self.place_all()? {
            self.target.sync(&[&self.partial, &self.aside])?;
            self.record()?;
        }
        self.journal.compact(self.state.entries())
    }

    fn record(&mut self) -> Result<()> {
        let changed = std::mem::take(&mut self.changed);
        let mut entries = std::mem::take(&mut self.entries);
        entries.extend(changed.iter().map(|key| self.state.assembly_entry(key)));
        self.journal.append(&entries)?;
        self.spent.drain(..).try_for_each(|name| self.partial.remove(&name))?;
        self.stale.drain(..).try_for_each(|name| self.aside.remove(&name))
    }

    /// Says what has been missing for long, drops what was abandoned long ago, and gives blocked
    /// files another try. A commit must follow before anything is taken.
    pub fn tend(&mut self) {
        let blocked = self.blocked.keys().filter(|key| !self.whole.contains(key));
        self.whole.extend(Vec::from_iter(blocked.cloned()));
        let waited = |it: &Assembly, limit: Duration| {
            Time::now().nanos() - it.touched > limit.as_nanos() as i64
        };
        let mut expired = Vec::new();
        for (key, it) in self.state.assemblies.iter().filter(|(_, it)| it.size.is_none()) {
            let said = self.met.get_mut(key).filter(|said| !**said && waited(it, OVERDUE));
            if self.state.is_overtaken(key, it.age) && waited(it, KEEP_ABANDONED) {
                expired.push(key.clone());
            } else if let Some(said) = said.filter(|_| self.endless) {
                *said = true;
                match self.state.is_overtaken(key, it.age) {
                    true => tracing::info!("abandoned {}", it.unfinished(key)),
                    false => tracing::warn!("unfinished {}", it.unfinished(key)),
                }
            }
        }
        expired.iter().for_each(|key| self.forget(key));
    }
}

/// A time that is not after 1970, or that no clock can give, is unknown.
fn nanos(seconds: f64) -> Option<i64> {
    let nanos = Duration::try_from_secs_f64(seconds).ok()?.as_nanos();
    i64::try_from(nanos).ok().filter(|nanos| *nanos > 0)
}
