//! What outlives the process. It is written before each reply and never synced, as in the real server.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::queue::{Message, Spec};

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Create(String, Spec),
    Delete(String),
    Add(String, Message),
    Remove(String, u128),
}

#[derive(Default)]
pub struct Journal {
    file: Option<File>,
    unwritten: Vec<u8>,
}

impl Journal {
    /// Gives the entries so far. A last one that a kill has torn is cut off.
    pub fn open(path: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let mut file = File::options().create(true).read(true).append(true).open(path)?;
        let (mut bytes, mut entries) = (Vec::new(), Vec::new());
        file.read_to_end(&mut bytes)?;
        let mut rest = &bytes[..];
        while let Ok((entry, after)) = postcard::take_from_bytes(rest) {
            entries.push(entry);
            rest = after;
        }
        file.set_len((bytes.len() - rest.len()) as u64)?;
        Ok((Self { file: Some(file), unwritten: Vec::new() }, entries))
    }

    pub fn note(&mut self, entry: impl FnOnce() -> Entry) {
        if self.file.is_some() {
            postcard::to_io(&entry(), &mut self.unwritten).expect("memory takes any entry");
        }
    }

    pub fn write(&mut self) {
        if let Some(file) = &mut self.file {
            file.write_all(&self.unwritten).expect("the journal can be written");
            self.unwritten.clear();
        }
    }
}
