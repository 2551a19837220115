//! A stream's folder: finding it, making it and removing it.
//!
//! `meta` is written last and removed first, so a folder that has it is a whole stream. The head is
//! removed last, and says meanwhile that what remains is rubbish.

use std::fs;

use ackline_core::{Error, ErrorKind, Result, Retention};

use crate::{
    config::{Config, check_name},
    disk::{Access, Dir},
    group,
    head::{Floor, Head, Point, State},
    index,
    lock::{Held, Lock},
    meta::{self, Meta},
    producer,
    segment::{self, ASIDE, corrupt},
    stream::{APPEND_LOCK, FLOOR, HEAD, TRIM_LOCK, store_floor},
    words::Slots,
};

/// The folders in a stream, each with the endings of the files that it may hold.
const FOLDERS: [(&str, &[&str]); 3] = [
    (group::FOLDER, &[".journal", ".journal.new", ".lock", ".member"]),
    (producer::FOLDER, &[".state", ".lock"]),
    (ASIDE, &[".tail", ".damaged"]),
];

fn is_own_file(name: &str) -> bool {
    let name = name.strip_suffix(".new").unwrap_or(name);
    [meta::FILE, HEAD, FLOOR, APPEND_LOCK, TRIM_LOCK].contains(&name)
        || [".seg", ".idx"].iter().any(|suffix| segment::number(name, suffix).is_some())
}

pub(crate) fn missing(config: &Config) -> Error {
    let place = config.dir.path.display();
    Error::new(ErrorKind::NotFound, format!("there is no stream at {place}"))
        .remedy("Check the name with `ackline ls`, or write to the stream to make it")
}

fn read_head(dir: &Dir) -> Result<Option<Head>> {
    let Some(file) = dir.open(HEAD, Access::Read)? else { return Ok(None) };
    Slots(file).read_as(Head::from_words)
}

fn is_deleted(dir: &Dir) -> Result<bool> {
    Ok(read_head(dir)?.is_some_and(|head| head.state == State::Deleted))
}

/// Whether the folder holds a stream's data, whatever has become of its `meta`.
fn holds_data(dir: &Dir) -> Result<bool> {
    let first = dir.len_of(&segment::name(0))?.unwrap_or(0);
    let written = first > 0 || segment::list(dir)?.last().is_some_and(|last| *last > 0);
    let others = dir.len_of(APPEND_LOCK)?.is_some() || dir.len_of(FLOOR)?.is_some();
    Ok((read_head(dir)?.is_some() || written && others) && !is_deleted(dir)?)
}

/// The stream's `meta`, or `None` if there is no stream.
pub(crate) fn find(config: &Config) -> Result<Option<Meta>> {
    let dir = &config.dir;
    if config.name.is_empty() {
        return Err(Error::usage("the address names no stream"));
    }
    match Meta::load(dir) {
        Ok(Some(meta)) if !is_deleted(dir)? => {
            check_spelling(dir)?;
            check_local(config)?;
            Ok(Some(meta))
        }
        Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
        Err(error) if error.kind() == ErrorKind::Io && dir.path.join(meta::FILE).is_file() => {
            Err(error)
        }
        _ if !holds_data(dir)? => Ok(None),
        // Another process may have made the stream since the first look.
        _ => Meta::load(dir)?
            .map(Some)
            .ok_or_else(|| corrupt(dir.path.join(meta::FILE).display(), "it is missing")),
    }
}

fn name_of(dir: &Dir) -> &str {
    dir.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn check_case(name: &str, other: &str) -> Result<()> {
    if other != name && other.eq_ignore_ascii_case(name) {
        let message = format!("`{name}` differs only in letter case from `{other}`, which exists");
        return Err(Error::usage(message).remedy("Spell it the same way, or choose another name"));
    }
    Ok(())
}

/// On a disk that ignores case, refuses a name that reaches a stream of another spelling.
fn check_spelling(dir: &Dir) -> Result<()> {
    let real = fs::canonicalize(&dir.path).unwrap_or_default();
    check_case(name_of(dir), &real.file_name().unwrap_or_default().to_string_lossy())
}

/// Refuses a file system on which another machine may not see our locks or our writes.
#[cfg(target_os = "linux")]
fn check_local(config: &Config) -> Result<()> {
    const NFS_AND_SMB: [u32; 4] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42];
    let found = config.dir.path.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
    if !config.allow_network && found.is_some_and(|fs| NFS_AND_SMB.contains(&(fs.f_type as u32))) {
        let place = config.dir.path.display();
        return Err(Error::usage(format!("{place} is on a network file system")).remedy(
            "Choose a local folder or, if only this machine uses it, set the option network_fs=allow",
        ));
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn check_local(_config: &Config) -> Result<()> {
    Ok(())
}

/// Takes the append lock of a folder that another process may be removing.
fn hold_folder(config: &Config) -> Result<Held> {
    loop {
        config.dir.make()?;
        let mut lock = match Lock::open(config.dir.path.join(APPEND_LOCK)) {
            Err(_) if !config.dir.path.exists() => continue,
            lock => lock?,
        };
        let held = lock.hold(config.lock_timeout)?;
        if lock.is_current()? {
            return Ok(held);
        }
    }
}

/// Makes the stream, and says whether it did: `false` means that it was there.
pub(crate) fn create(config: &Config, retention: Retention) -> Result<bool> {
    let dir = &config.dir;
    if find(config)?.is_some() {
        return Ok(false);
    }
    check_name("stream", name_of(dir))?;
    check_local(config)?;
    // On every disk, so that a folder of streams can be copied to one that ignores case.
    for other in dir.parent().and_then(|parent| parent.list().ok()).unwrap_or_default() {
        check_case(name_of(dir), &other)?;
    }
    let names = dir.list()?;
    let ours = names.iter().any(|name| name == APPEND_LOCK) || dir.len_of(APPEND_LOCK)?.is_some();
    if let Some(name) = names.iter().find(|name| !ours && !name.starts_with('.')) {
        let place = dir.path.display();
        return Err(Error::usage(format!("{place} is not a stream, and already holds `{name}`"))
            .remedy("Name a new or empty folder"));
    }

    let _held = hold_folder(config)?;
    if find(config)?.is_some() {
        return Ok(false);
    }
    // The lock file marks the folder as ours, so it must not be lost while the others stay.
    dir.sync()?;
    if dir.list()?.len() > 1 {
        clear(dir)?;
    }
    dir.create(TRIM_LOCK)?;
    dir.create(&segment::name(0))?;
    index::add(dir, &[Point::ORIGIN]);
    store_floor(dir, Floor::at(Point::ORIGIN))?;
    dir.sync()?;
    Meta::new(retention).store(dir)?;
    Ok(true)
}

/// Removes the stream's own files, but for the append lock.
fn clear(dir: &Dir) -> Result<()> {
    dir.remove(meta::FILE)?;
    for (name, endings) in FOLDERS {
        let folder = dir.child(name);
        for file in folder.list()? {
            if endings.iter().any(|ending| file.ends_with(ending)) {
                folder.remove(&file)?;
            }
        }
        if fs::remove_dir(&folder.path).is_err() && folder.path.is_dir() {
            folder.sync()?;
        }
    }
    for file in dir.list()? {
        if is_own_file(&file) && file != HEAD && file != APPEND_LOCK {
            dir.remove(&file)?;
        }
    }
    dir.sync()?;
    dir.remove(HEAD)?;
    dir.sync()
}

/// Removes the stream, damaged or not. Files that are not its own stay, and so does their folder.
pub(crate) fn delete(config: &Config) -> Result<()> {
    let dir = &config.dir;
    match find(config) {
        Ok(None) if !is_deleted(dir)? => return Err(missing(config)),
        Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
        _ => {}
    }
    let _trim = Lock::open(dir.path.join(TRIM_LOCK))?.hold(config.lock_timeout)?;
    let _append = hold_folder(config)?;
    let head = Head { state: State::Deleted, ..Head::at(Point::ORIGIN) };
    Slots(dir.create(HEAD)?).store(head.to_words())?;
    dir.sync()?;
    clear(dir)?;
    dir.remove(APPEND_LOCK)?;
    let _ = fs::remove_dir(&dir.path);
    Ok(())
}
