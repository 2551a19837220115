//! Which paths may travel. A sender and a receiver apply the same rules.

use ackline::{Error, Result};

/// The receiver's own folder, in its target.
pub const STATE: &str = ".ackline";
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4096;

/// The path without its empty and `.` components, or why it cannot be trusted.
pub fn clean(path: &str) -> Result<String, &'static str> {
    let has_drive = matches!(path.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..]);
    if path.len() > LONGEST_PATH {
        return Err("it is over 4096 bytes long");
    } else if path.starts_with('/') || has_drive {
        return Err("it is absolute");
    } else if path.contains('\0') {
        return Err("it holds a zero byte");
    } else if matches!(crate::chunk::split(path).1, "" | ".") {
        return Err("it names no file");
    }
    let names = path.split('/').filter(|name| !matches!(*name, "" | "."));
    let checked = names.map(|name| match name {
        ".." => Err("it holds `..`"),
        _ if name.len() > LONGEST_NAME => Err("a name in it is over 255 bytes long"),
        _ if is_state(name) => Err("`.ackline` is a receiver's own folder"),
        _ => Ok(name),
    });
    Ok(checked.collect::<Result<Vec<_>, _>>()?.join("/"))
}

/// Some file systems ignore case, and dots and spaces at the end of a name.
pub fn is_state(name: &str) -> bool {
    name.starts_with('.') && name.trim_end_matches(['.', ' ']).to_lowercase() == STATE
}

pub fn prefix(given: &str) -> Result<String> {
    match clean(&crate::chunk::join(given, "_")) {
        Ok(path) => Ok(crate::chunk::split(&path).0.to_owned()),
        Err(why) => Err(Error::usage(format!("{given:?} cannot be a prefix: {why}"))
            .remedy("Give a relative folder, such as lab-a/xrd")),
    }
}
