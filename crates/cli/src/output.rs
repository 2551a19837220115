//! Standard output. Every write runs off the runtime's threads, so a stalled one can be abandoned.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileExt, FileTypeExt},
    },
    sync::Arc,
};

use ackline::{Error, Result};
use rustix::event::{PollFd, PollFlags, poll};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Done,
    /// Whoever read the output has gone.
    Closed,
}

/// Standard output with no buffer in between.
#[derive(Clone)]
pub struct Output {
    file: Arc<File>,
    kind: std::fs::FileType,
}

pub async fn print(text: impl AsRef<[u8]> + Send + 'static) -> Result<Written> {
    let (written, ()) = Output::open()?.with(move |out| (out.write_all(text.as_ref()), ())).await?;
    Ok(written)
}

/// Lets a pipe hold a whole batch, which saves most of the switches between its two ends.
pub fn widen_pipe(_file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_file, 1 << 20);
}

fn failed(cause: &io::Error) -> Error {
    Error::io("write to standard output", cause)
}

impl Output {
    pub fn open() -> Result<Self> {
        let file =
            File::from(io::stdout().as_fd().try_clone_to_owned().map_err(|cause| failed(&cause))?);
        let kind = file.metadata().map_err(|cause| failed(&cause))?.file_type();
        Ok(Self { file: Arc::new(file), kind })
    }

    /// Runs `work` where it may block.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Self) -> (io::Result<()>, T) + Send + 'static,
    ) -> Result<(Written, T)> {
        let mut output = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&mut output)).await;
        match done.map_err(|panic| failed(&panic.into()))? {
            (Ok(()), value) => Ok((Written::Done, value)),
            (Err(cause), value) if cause.kind() == io::ErrorKind::BrokenPipe => {
                Ok((Written::Closed, value))
            }
            (Err(cause), _) => Err(failed(&cause)),
        }
    }

    pub fn is_file(&self) -> bool {
        self.kind.is_file()
    }

    pub fn is_pipe(&self) -> bool {
        self.kind.is_fifo() || self.kind.is_socket()
    }

    /// Behind other data, a Parquet file's offsets would be wrong and its rows out of reach.
    pub fn check_fit_for_parquet(&self) -> Result<()> {
        let used = self.is_file() && self.file.metadata().is_ok_and(|found| found.len() > 0);
        if used || self.file.is_terminal() {
            return Err(Error::usage("Parquet cannot go to a terminal or be appended to a file")
                .remedy("Send it to a new file, as in `> part-1.parquet`"));
        }
        Ok(())
    }

    pub fn widen(&self) {
        widen_pipe(&self.file);
    }

    /// Makes what was written survive a power cut, if this is a file.
    pub fn sync(&self) -> io::Result<()> {
        if self.kind.is_file() { self.file.sync_data() } else { Ok(()) }
    }

    /// Whether this is a file whose last line has no end, as a reader that was killed leaves it.
    pub fn ends_in_mid_line(&self) -> bool {
        // The descriptor that a shell hands over is for writing only.
        let last_byte = || {
            let (file, mut byte) = (File::open("/dev/stdout").ok()?, [0]);
            file.read_exact_at(&mut byte, file.metadata().ok()?.len().checked_sub(1)?).ok()?;
            Some(byte)
        };
        self.kind.is_file() && last_byte().is_some_and(|byte| byte != *b"\n")
    }

    /// Resolves when the other end of a pipe is closed, even if nothing is being written.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        if self.kind.is_fifo() {
            let file = self.file.clone();
            std::thread::spawn(move || {
                let mut watched = [PollFd::new(&*file, PollFlags::empty())];
                while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
                if watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
                    _ = sender.send(());
                }
            });
        }
        async {
            if receiver.await.is_err() {
                std::future::pending().await
            }
        }
    }
}

impl Write for Output {
    /// Waits if need be, since a parent may have left the descriptor non-blocking.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match (&*self.file).write(bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&*self.file, PollFlags::OUT)], None)?;
                }
                other => return other,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
