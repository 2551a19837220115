//! A file that holds the cursor of the last message that was dealt with.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    str::FromStr,
};

use ackline::{
    Cursor, Error, Result,
    driver::{on_disk, sync_folder_of},
};

#[derive(Clone)]
pub struct CursorFile<C = Cursor> {
    path: PathBuf,
    stored: Option<C>,
}

impl<C: FromStr<Err = Error> + Display + PartialEq> CursorFile<C> {
    /// A file that is missing, or empty as after `mktemp`, holds no cursor yet.
    pub fn open(path: &Path) -> Result<Self> {
        // Replacing a link would leave its target behind.
        let mut file =
            Self { path: path.canonicalize().unwrap_or_else(|_| path.into()), stored: None };
        let text = match fs::metadata(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
            _ => fs::read(path),
        };
        let text = text.map_err(|cause| file.failed("read", &cause))?;
        if !text.is_empty() {
            let cursor = String::from_utf8_lossy(&text).parse::<C>();
            file.stored = Some(cursor.map_err(|error| error.context(path.display()))?);
        }
        Ok(file)
    }

    pub fn stored(&self) -> Option<&C> {
        self.stored.as_ref()
    }

    /// Replaces the file in one step. A crash leaves the old cursor or the new, never a part.
    pub async fn store(&mut self, cursor: C) -> Result<()> {
        if self.stored.as_ref() == Some(&cursor) {
            return Ok(());
        }
        let (path, text) = (self.path.clone(), format!("{cursor}\n"));
        let replaced = on_disk(move || Ok(replace(&path, &text))).await?;
        replaced.map_err(|cause| self.failed("write", &cause))?;
        self.stored = Some(cursor);
        Ok(())
    }

    fn failed(&self, verb: &str, cause: &io::Error) -> Error {
        Error::io(format!("{verb} the cursor file {}", self.path.display()), cause)
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut builder = tempfile::Builder::new();
    builder.prefix(".ackline-cursor-").permissions(fs::Permissions::from_mode(0o666));
    let mut file = builder.tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    // Losing the first cursor of a reader that began at `latest` would skip messages.
    sync_folder_of(path)
}
