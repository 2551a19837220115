//! The source: which of its files are to be sent, and the state that each is in.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use ackline::{Error, ErrorKind, Result};
use glob::MatchOptions;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{Omission, Pattern, SendOptions, chunk::split, path};

/// What changes when a file does. The change time moves even if the modification time is put back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    changed: (i64, i64),
    inode: u64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
            inode: file.ino(),
        }
    }

    /// Python's `st_mtime`, to the bit.
    pub fn mtime(&self) -> f64 {
        self.modified.0 as f64 + self.modified.1 as f64 * 1e-9
    }

    /// How long ago it changed, by this machine's clock.
    pub fn age(&self) -> Duration {
        let (seconds, nanos) = self.changed.max(self.modified);
        let changed = Duration::new(seconds.max(0) as u64, nanos as u32);
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(changed)
    }
}

pub enum Found {
    File(String, Stamp),
    Skipped(Omission),
    Unsent(Omission),
}

pub struct Tree {
    /// A folder or a file, with no link in its path.
    pub root: PathBuf,
    /// The name to send, if the source is one file.
    pub single: Option<String>,
    /// Folders that change as files are sent.
    pub own: Vec<PathBuf>,
    include: Vec<Glob>,
    exclude: Vec<Glob>,
    regex: Option<Pattern>,
    all: bool,
}

impl Tree {
    pub fn new(source: &Path, options: &SendOptions) -> Result<Self> {
        let globs = |texts: &[String]| texts.iter().map(|text| Glob::new(text)).collect();
        let (include, exclude): (Result<_>, Result<_>) =
            (globs(&options.include), globs(&options.exclude));
        let (include, exclude) = (include?, exclude?);
        let unreadable = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => {
                Error::new(ErrorKind::NotFound, format!("there is no file or folder {source:?}"))
            }
            _ => Error::io(format_args!("read {source:?}"), &cause),
        };
        let root = source.canonicalize().map_err(unreadable)?;
        let kind = fs::metadata(&root).map_err(unreadable)?.file_type();
        let single = match source.file_name().and_then(|name| name.to_str()) {
            _ if kind.is_dir() => fs::read_dir(&root).map(|_| None).map_err(unreadable)?,
            Some(name) if kind.is_file() => Some(name.to_owned()),
            _ => {
                let text = format!("{source:?} is no folder, nor a regular file named in UTF-8");
                return Err(Error::usage(text));
            }
        };
        let (regex, all) = (options.path_regex.clone(), options.all);
        Ok(Self { root, single, own: Vec::new(), include, exclude, regex, all })
    }

    /// Where the file of this path is.
    pub fn locate(&self, path: &str) -> PathBuf {
        if self.single.is_some() { self.root.clone() } else { self.root.join(path) }
    }

    /// Adds what is at and below `place`.
    pub fn scan(&self, place: &Path, found: &mut Vec<Found>) -> Result<()> {
        let relative = |place: &Path| place.strip_prefix(&self.root).unwrap_or(place).to_owned();
        let omission = |place: &Path, reason: &str| Omission {
            path: match relative(place).to_string_lossy() {
                path if path.is_empty() => self.single.clone().unwrap_or(".".into()),
                path => path.into_owned(),
            },
            reason: reason.to_owned(),
        };
        let mut above = place.ancestors().skip(1).take_while(|up| up.starts_with(&self.root));
        if above.any(|folder| self.skips_folder(folder, &relative(folder)).is_some()) {
            return Ok(());
        }
        let mut entries = WalkDir::new(place).follow_root_links(false).into_iter();
        // The folder of the last entry, if that was one and it may turn out to be empty.
        let mut entered: Option<PathBuf> = None;
        let empty = |folder: PathBuf| Found::Skipped(omission(&folder, "it is an empty folder"));
        while let Some(entry) = entries.next() {
            let (place, metadata) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((metadata, entry)) => (entry.into_path(), metadata),
                Err(cause) => {
                    let (place, cause) = (cause.path().unwrap_or(place), cause.io_error());
                    if let Some(cause) = cause.filter(|cause| !is_gone(cause) || place == self.root)
                    {
                        let reason = format!("it cannot be read: {cause}");
                        found.push(Found::Unsent(omission(place, &reason)));
                    }
                    entered = None;
                    continue;
                }
            };
            found.extend(entered.take().filter(|folder| !place.starts_with(folder)).map(empty));
            let path = relative(&place);
            let skipped = match &self.single {
                Some(name) => {
                    found.push(Found::File(name.clone(), Stamp::of(&metadata)));
                    return Ok(());
                }
                None if metadata.is_dir() => self.skips_folder(&place, &path),
                None => self.skips_file(&path.to_string_lossy(), &metadata)?,
            };
            match (skipped, path.to_str()) {
                (Some(reason), _) => {
                    if metadata.is_dir() {
                        entries.skip_current_dir();
                    }
                    found.push(Found::Skipped(omission(&place, reason)));
                }
                _ if metadata.is_dir() => entered = Some(place).filter(|place| *place != self.root),
                (_, Some(path)) => found.push(Found::File(path.to_owned(), Stamp::of(&metadata))),
                _ => found.push(Found::Unsent(omission(&place, "its path is not UTF-8"))),
            }
        }
        found.extend(entered.map(empty));
        Ok(())
    }

    fn skips_folder(&self, place: &Path, path: &Path) -> Option<&'static str> {
        let path = &*path.to_string_lossy();
        let name = split(path).1;
        match path {
            "" => None,
            _ if path::is_state(name) || self.own.iter().any(|own| own == place) => {
                Some("it is ackline's own folder")
            }
            _ if self.exclude.iter().any(|glob| glob.matches(path, true)) => Some("it is excluded"),
            _ if self.all => None,
            "LOGS" => Some("it is OpenMSIStream's own folder"),
            _ => name.starts_with('.').then_some("it is hidden"),
        }
    }

    fn skips_file(&self, path: &str, metadata: &Metadata) -> Result<Option<&'static str>> {
        let name = split(path).1;
        let included = self.include.iter().any(|glob| glob.matches(path, self.all));
        let chosen = self.all || included || self.regex.is_some();
        Ok(Some(match &self.regex {
            _ if self.exclude.iter().any(|glob| glob.matches(path, true)) => "it is excluded",
            _ if name.starts_with('.') && !self.all && !included => "it is hidden",
            _ if !self.include.is_empty() && !included => "it is not included",
            Some(regex) if !regex.matches(path)? => "the pattern does not match it",
            _ if !chosen && name.to_ascii_lowercase().ends_with(".log") => "it is a log",
            _ if metadata.is_symlink() => "it is a symbolic link",
            _ if !metadata.is_file() => "it is not a regular file",
            _ => return Ok(None),
        }))
    }
}

pub fn is_gone(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

struct Glob {
    pattern: glob::Pattern,
    whole_path: bool,
}

impl Glob {
    fn new(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::usage(format!("`{text}` is not a glob: {why}")).remedy(
                "Write one such as '*.csv' or 'run_*/**/*.tif', or use --path-regex (path_regex)",
            )
        };
        if text.starts_with('^') || text.ends_with('$') || text.contains("\\.") {
            return Err(refuse("it looks like a regular expression"));
        }
        let text = text.trim_end_matches('/');
        let pattern = glob::Pattern::new(text.trim_start_matches("./").trim_start_matches('/'));
        let pattern = pattern.map_err(|cause| refuse(cause.msg))?;
        Ok(Self { pattern, whole_path: text.contains('/') })
    }

    /// With `hidden`, a wildcard matches the dot that begins a name.
    fn matches(&self, path: &str, hidden: bool) -> bool {
        let options = MatchOptions {
            case_sensitive: false,
            require_literal_separator: true,
            require_literal_leading_dot: !hidden,
        };
        self.pattern.matches_with(if self.whole_path { path } else { split(path).1 }, options)
    }
}
