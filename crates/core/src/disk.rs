//! Work that waits for a disk.

use std::{fs::File, io, path::Path};

use crate::{Error, ErrorKind, Result};

/// Runs `work` off the async threads. Dropping the future does not stop it, so a cancelled call
/// leaves no file half changed.
pub async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|failure| {
        Err(Error::new(ErrorKind::Other, format!("work on the disk stopped: {failure}")).in_doubt())
    })
}

/// Makes a file's name survive a loss of power. It waits for the disk.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}
