//! A history with its bodies in it.

use std::{
    io::{self, Write},
    path::Path,
};

use ackline_core::{Error, Result, on_disk, sync_folder_of};
use tempfile::NamedTempFile;

use super::{
    History,
    file::{Entry, Facts, Frame, Header, frame},
    play::Player,
    range::{Range, lay_out},
    recorder::cannot_create,
};
use crate::Stream;

const REMEDY: &str = "Choose another name, or remove it";
/// How many bytes share one trip to a blocking thread.
const WRITE_SIZE: usize = 4 << 20;

impl History {
    /// Writes a copy that holds every message as it is stored, and so replays with no stream.
    ///
    /// The file appears once it is whole, verified and synced, and never replaces another. An error
    /// or a cancellation leaves none.
    pub async fn export(&self, stream: &Stream, to: impl AsRef<Path>) -> Result<()> {
        let path = to.as_ref().to_owned();
        let mut file = on_disk({
            let path = path.clone();
            move || {
                let create = || match path.symlink_metadata() {
                    Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
                    Err(_) => {
                        let path = std::path::absolute(&path)?;
                        NamedTempFile::with_prefix_in(".export-", path.parent().unwrap_or(&path))
                    }
                };
                create().map_err(|cause| cannot_create(&path, &cause, REMEDY))
            }
        })
        .await?;
        let unwritten = |cause| Error::io(format_args!("write {}", to.as_ref().display()), &cause);

        let mut player = Player::new(self, stream, 1..u64::MAX);
        let (mut out, mut entries) =
            (Header { exported: true, ..self.header().clone() }.encode(), 0);
        while let Some((item, played)) = player.next().await? {
            // A range that was written ahead loses the messages that were never handed over.
            let range = match item.rows() == item.entry.range.count() {
                true => item.entry.range.clone(),
                false => Range::of(played.shard, item.entry.range.from, &played.stored),
            };
            let facts = Facts::of(played.recorded.deliveries.iter());
            let entry = Entry { range, facts, checks: Some(played.stored.checks()), ..item.entry };
            frame(&Frame::Entry(entry), &mut out);
            lay_out(&played.stored.batch, &mut |part| out.extend_from_slice(part));
            if item.steps > 1 {
                frame(&Frame::tally(item.steps, true), &mut out);
            }
            entries += 1;
            if out.len() >= WRITE_SIZE {
                let write = move || Ok(file.write_all(&out).map(|()| (file, out)));
                (file, out) = on_disk(write).await?.map_err(unwritten)?;
                out.clear();
            }
        }
        frame(&Frame::End { entries, unsure: player.unsure() }, &mut out);
        let write = move || Ok(file.write_all(&out).and(file.as_file().sync_all()).map(|()| file));
        let file = on_disk(write).await?.map_err(unwritten)?;
        on_disk(move || {
            let named = file.persist_noclobber(&path).map_err(io::Error::from);
            (named.and_then(|_| sync_folder_of(&path)))
                .map_err(|cause| cannot_create(&path, &cause, REMEDY))
        })
        .await
    }
}
