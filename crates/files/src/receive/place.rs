//! What the store does with whole files: their paths, their turn at the handler, and the report.

use std::io;

use ackline::{Result, Time};
use rustix::fs::{OFlags, Stat};

use super::{
    assembly::{Age, Assembly, Key, hash_file},
    state::{Entry, Placed, Work},
    store::Store,
    target::{Move, Moved},
};
use crate::{Omission, ReceiveReport, SetAside, WholeFile, chunk::split};

impl Store {
    /// Takes up the renames and the handling that an earlier run left.
    pub(super) fn resume(&mut self) -> Result<()> {
        for key in std::mem::take(&mut self.whole) {
            if self.partial.has(&key.name())? || self.aside.has(&aside_name(&key))? {
                self.whole.push(key);
            } else {
                self.note_gone(&key);
            }
        }
        let due =
            self.state.placed.iter().filter(|(_, it)| it.work == Work::Due && self.has_handler);
        let mut due: Vec<_> = due.map(|(path, it)| (it.age.sent, path.clone())).collect();
        due.sort();
        due.iter().for_each(|(_, path)| self.enqueue(path));
        self.target.sync(&[&self.partial, &self.aside])
    }

    /// A whole version has no file: it was renamed, or the user has deleted or moved it.
    fn note_gone(&mut self, key: &Key) {
        let it = &self.state.assemblies[key];
        let content = (it.size.unwrap_or_default(), &*key.hash);
        if self.state.is_older(key, it.age) {
            return self.retire(key);
        }
        // One commit may have renamed a later version over it.
        let is_later =
            |(_, other): (_, &Assembly)| other.size.is_some() && it.age.is_before(other.age);
        let was_replaced = !it.is_blocked && self.state.versions(&key.path).any(is_later);
        if was_replaced || self.target.holds(&key.path, content) {
            return self.note_placed(key, true);
        }
        if !it.is_blocked {
            let reason = "it was whole when the last run ended, and was removed or changed since";
            tracing::warn!("{:?} is not received: {reason}. Send it again if need be", key.path);
            self.failed.extend(self.has_handler.then(|| (key.path.clone(), reason.into())));
        }
        self.retire(key);
    }

    /// Whether a file that was set aside is still that version. The user can reach it there.
    fn is_intact(&self, key: &Key, name: &str, stat: &Stat) -> Result<bool> {
        let it = &self.state.assemblies[key];
        let size = it.size.unwrap_or_default();
        if stat.st_size as u64 != size {
            return Ok(false);
        }
        if self.blocked.contains_key(key) && it.age.modified.map(i128::from) == Some(mtime(stat)) {
            return Ok(true);
        }
        let hash = self.aside.open(name, OFlags::RDONLY).and_then(|file| hash_file(&file, size));
        Ok(hash.map_err(self.aside.failure("read", name))? == key.hash)
    }

    /// Says whether anything was moved. A path stays as it is until the handler has had it.
    pub(super) fn place_all(&mut self) -> Result<bool> {
        let waiting = std::mem::take(&mut self.whole);
        let count = waiting.len();
        for key in waiting {
            let is_cut_off = self.control.is_stopped() && self.failed.contains_key(&key.path);
            match is_cut_off || self.busy.contains(&key.path) {
                true => self.whole.push(key),
                false => self.place(&key)?,
            }
        }
        Ok(self.whole.len() < count)
    }

    fn place(&mut self, key: &Key) -> Result<()> {
        let assembly = &self.state.assemblies[key];
        let (size, age) = (assembly.size.unwrap_or_default(), assembly.age);
        let (name, kept_name) = (key.name(), aside_name(key));
        let stat = self.partial.stat(&name).map_err(self.partial.failure("look at", &name))?;
        let is_kept = stat.is_none();
        let kept =
            || self.aside.stat(&kept_name).map_err(self.aside.failure("look at", &kept_name));
        let Some(stat) = stat.map_or_else(kept, |stat| Ok(Some(stat)))? else {
            // Only a file that was set aside is the user's to remove.
            if !assembly.is_blocked {
                return Err(self.partial.failure("find", &name)(io::ErrorKind::NotFound.into()));
            }
            self.note_gone(key);
            return Ok(());
        };
        if is_kept && !self.is_intact(key, &kept_name, &stat)? {
            let place = self.aside.path.join(kept_name);
            tracing::warn!("{place:?} was edited, so it stays there and is not {:?}", key.path);
            self.retire(key);
            return Ok(());
        }
        let (from, name) =
            if is_kept { (&*self.aside, &kept_name) } else { (&self.partial, &name) };
        // A false chunk may have made it longer, and a later sending may have moved its time.
        let has_size = stat.st_size as u64 == size;
        let mend = || {
            let file = from.open(name, OFlags::WRONLY)?;
            file.set_len(size).and_then(|()| age.stamp(&file))?;
            if has_size { Ok(()) } else { file.sync_all() }
        };
        if !has_size || age.modified.is_some_and(|wanted| mtime(&stat) != wanted.into()) {
            mend().map_err(from.failure("write", name))?;
        }

        let is_older = self.state.is_older(key, age);
        let before = self.state.placed.get(&key.path).filter(|placed| placed.ours);
        let twin = self.folded.get(&key.path.to_lowercase()).filter(|twin| **twin != key.path);
        let order = Move {
            from,
            name,
            path: &key.path,
            content: (size, &key.hash),
            ours: before.map(|placed| (placed.size, &*placed.hash)),
            overwrite: self.overwrite,
            twin: twin.map(String::as_str),
        };
        let moved = match is_older {
            true => Moved::Blocked("a newer version came first".into()),
            false => self.target.place(&order)?,
        };
        let reason = match moved {
            Moved::Blocked(reason) => reason,
            moved => {
                let ours = matches!(moved, Moved::Done);
                match (ours, is_kept) {
                    (true, _) => {}
                    (false, true) => self.stale.push(kept_name),
                    (false, false) => self.spent.push(key.name()),
                }
                self.note_placed(key, ours);
                return Ok(());
            }
        };
        from.rename(name, &self.aside, &kept_name)
            .map_err(self.aside.failure("write", &kept_name))?;
        let kept =
            SetAside { path: key.path.clone(), reason, location: self.aside.path.join(kept_name) };
        if self.endless && self.blocked.get(key).is_none_or(|said| said.reason != kept.reason) {
            tracing::warn!("set aside {kept}");
        }
        if is_older {
            self.retire(key);
            self.report.older.push(kept);
        } else {
            self.state.assemblies.entry(key.clone()).and_modify(|it| it.is_blocked = true);
            self.changed.insert(key.clone());
            self.blocked.insert(key.clone(), kept);
        }
        Ok(())
    }

    /// Drops a whole version. An older one is remembered, so that its duplicates are known.
    fn retire(&mut self, key: &Key) {
        let age = self.state.assemblies[key].age;
        let is_older = self.state.is_older(key, age);
        if let Some(placed) = self.state.placed.get_mut(&key.path).filter(|_| is_older) {
            placed.remember(&key.hash, age);
            self.entries.push(Entry::Placed(key.path.clone(), placed.clone()));
        }
        self.forget(key);
    }

    fn note_placed(&mut self, key: &Key, ours: bool) {
        let assembly = &self.state.assemblies[key];
        let (hash, size, age) = (key.hash.clone(), assembly.size.unwrap_or_default(), assembly.age);
        let mut placed = Placed { hash, size, age, ours, work: Work::None, past: Vec::new() };
        let mut is_due = self.has_handler;
        if let Some(before) = self.state.placed.remove(&key.path) {
            placed.past = before.past;
            match before.hash == key.hash {
                true => placed.age = Age::latest(age, before.age),
                false => placed.remember(&before.hash, before.age),
            }
            is_due |= before.work == Work::Due;
            if let Some(reason) = self.failed.get(&key.path) {
                tracing::warn!("a newer {:?} replaces one that failed: {reason}", key.path);
            }
        }
        self.state.placed.insert(key.path.clone(), placed);
        self.set_work(&key.path, if is_due { Work::Due } else { Work::None });
        self.folded.entry(key.path.to_lowercase()).or_insert_with(|| key.path.clone());
        self.forget(key);
        for (other, _) in self.state.versions(&key.path) {
            self.met.entry(other.clone()).or_insert(false);
        }
        self.control.count(|progress| progress.files += 1);
        tracing::debug!("received {:?}", key.path);
    }

    pub(super) fn set_work(&mut self, path: &str, work: Work) {
        if let Some(placed) = self.state.placed.get_mut(path) {
            placed.work = work;
            self.entries.push(Entry::Placed(path.to_owned(), placed.clone()));
        }
        if work == Work::Due && self.has_handler {
            self.enqueue(path);
        }
    }

    fn enqueue(&mut self, path: &str) {
        self.failed.remove(path);
        if self.busy.insert(path.to_owned()) {
            self.due.push_back(path.to_owned());
        }
    }

    /// The next file for the handler, which must be [given back](Self::handled).
    pub fn next_due(&mut self) -> Option<WholeFile> {
        while let Some(path) = self.due.pop_front() {
            if self.target.has_file(&path) {
                let Placed { hash, size, age, .. } = &self.state.placed[&path];
                return Some(WholeFile {
                    location: self.target.root.path.join(&path),
                    size: *size,
                    sha512: hash.clone(),
                    modified: age.modified.map(Time::from_nanos),
                    attempt: 1,
                    path,
                });
            }
            self.set_work(&path, Work::None);
            self.handled(path, Err("it was removed before a handler had finished with it".into()));
        }
        None
    }

    pub fn handled(&mut self, path: String, outcome: Result<(), String>) {
        self.busy.remove(&path);
        match outcome {
            Ok(()) => {
                self.set_work(&path, Work::Done);
                self.control.count(|progress| progress.handled += 1);
            }
            Err(reason) => {
                if self.endless {
                    tracing::warn!("not handled {path:?}: {reason}");
                }
                self.failed.insert(path, reason);
            }
        }
    }

    pub fn finish(&mut self) -> ReceiveReport {
        let state = &self.state;
        let abandoned = (state.assemblies.iter())
            .filter(|(key, it)| it.size.is_none() && state.is_older(key, it.age))
            .filter(|(key, _)| self.met.contains_key(key));
        let cut_off =
            self.busy.iter().map(|path| (path.clone(), "the receiver was stopped first".into()));
        self.failed.extend(cut_off);
        let unhandled = std::mem::take(&mut self.failed).into_iter();
        let crate::Progress { files, chunks, bytes, handled, .. } = self.control.progress();
        ReceiveReport {
            files,
            chunks,
            bytes,
            handled,
            unfinished: state.unfinished().map(|(key, it)| it.unfinished(key)).collect(),
            abandoned: abandoned.map(|(key, it)| it.unfinished(key)).collect(),
            blocked: std::mem::take(&mut self.blocked).into_values().collect(),
            undecrypted: self.undecrypted.len() as u64,
            unhandled: unhandled.map(|(path, reason)| Omission { path, reason }).collect(),
            ..std::mem::take(&mut self.report)
        }
    }
}

fn mtime(stat: &Stat) -> i128 {
    i128::from(stat.st_mtime) * 1_000_000_000 + i128::from(stat.st_mtime_nsec)
}

/// It ends as the file's own name does, in characters that every file system takes.
fn aside_name(key: &Key) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let name: String = split(&key.path).1.chars().map(plain).collect();
    format!("{}-{}", key.name(), name[name.len().saturating_sub(100)..].trim_end_matches('.'))
}
