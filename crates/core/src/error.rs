//! The one error type.

use std::{fmt, io, sync::Arc};

/// The result of any ackline call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the retry policy does about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// Reconnect, then try again.
    Connection,
    /// Try again on the same connection.
    Transient,
    /// Trying again cannot help.
    Permanent,
}

/// What went wrong, in as much detail as a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// The back end cannot be reached, or the connection broke.
    Connection,
    /// The back end is busy, throttling or between leaders.
    Transient,
    /// An address, an option or an argument is wrong.
    Usage,
    /// This back end cannot do what was asked.
    Unsupported,
    /// The stream, group or subscription does not exist.
    NotFound,
    /// The stream exists already, or another process holds what was asked for.
    Conflict,
    /// Credentials are missing or wrong, or permission was refused.
    Denied,
    /// One message is over a size limit.
    TooLarge,
    /// The back end will not take one message, for a reason other than size.
    Rejected,
    /// The message was not sent, because an earlier one that it must follow failed.
    HeldBack,
    /// A producer's sequence is stored with other content, or would leave a hole.
    Sequence,
    /// Input or a message cannot be parsed, encoded or decoded.
    Data,
    /// A cursor is damaged or belongs to another stream.
    Cursor,
    /// Messages were removed before they were read.
    Expired,
    /// Stored data fails its checksum.
    Corrupt,
    /// A local file cannot be read or written.
    Io,
    /// A message used up its attempts, and there is no dead-letter stream.
    Handler,
    /// A group reader cannot go on, because a message that can no longer be acked holds it.
    Stalled,
    /// The reader or writer is closed.
    Closed,
    /// Any other permanent failure.
    Other,
}

/// A failure: what failed, on which stream, and what to do about it. Cloning is cheap.
///
/// The text never holds a secret, so whoever builds one leaves option values out.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    stream: Option<String>,
    remedy: Option<String>,
    in_doubt: bool,
}

impl Error {
    /// An error that says what failed and why, in lower case and with no full stop.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details { kind, message, stream: None, remedy: None, in_doubt: false }))
    }

    /// A wrong address, option or argument.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// Something that this back end cannot do.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// A failed file operation. `action` completes "cannot …", as in `write /srv/orders/head`.
    pub fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        let error = Self::new(ErrorKind::Io, format!("cannot {action}: {cause}"));
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                error.remedy("Free some disk space and run it again")
            }
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                error.remedy("Check the permissions, or choose another folder")
            }
            _ => error,
        }
    }

    /// `count` messages of `place` (such as `partition 3`) were removed before they were read.
    pub fn expired(place: impl fmt::Display, from: u64, oldest: u64) -> Self {
        let count = oldest.saturating_sub(from);
        Self::new(
            ErrorKind::Expired,
            format!(
                "{count} unread messages of {place} are gone: the next to read is offset {from}, \
                 and the oldest kept is {oldest}"
            ),
        )
        .remedy(
            "To accept the loss, start from the beginning, or move the group there with \
             `ackline seek STREAM -g GROUP --from beginning`",
        )
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Adds what the user can do: a sentence with a capital and no full stop.
    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        self.edit(|details| details.remedy = Some(remedy.into()))
    }

    /// Puts a place or an activity in front of the message, as in `orders.csv line 7`.
    pub fn context(self, context: impl fmt::Display) -> Self {
        self.edit(|details| details.message = format!("{context}: {}", details.message))
    }

    /// Names the stream, unless one is named already. The engine does this for drivers.
    pub fn on(self, stream: &str) -> Self {
        if self.0.stream.is_some() || stream.is_empty() {
            return self;
        }
        self.edit(|details| details.stream = Some(stream.to_owned()))
    }

    /// Marks that the back end may have acted all the same, as after a lost reply.
    pub fn in_doubt(self) -> Self {
        if self.0.in_doubt {
            return self;
        }
        self.edit(|details| details.in_doubt = true)
    }

    /// The same error for a message that is known not to be stored.
    pub fn not_sent(self) -> Self {
        if !self.0.in_doubt {
            return self;
        }
        self.edit(|details| details.in_doubt = false)
    }

    /// Whether one message's own size or content is at fault, so that others can still succeed.
    pub fn is_about_the_message(&self) -> bool {
        matches!(self.0.kind, ErrorKind::TooLarge | ErrorKind::Rejected | ErrorKind::Data)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What the retry policy does about it.
    pub fn class(&self) -> ErrorClass {
        match self.0.kind {
            ErrorKind::Connection => ErrorClass::Connection,
            ErrorKind::Transient => ErrorClass::Transient,
            _ => ErrorClass::Permanent,
        }
    }

    /// Whether the back end may have acted all the same.
    pub fn is_in_doubt(&self) -> bool {
        self.0.in_doubt
    }

    /// The cause alone, without the stream and the remedy.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The stream on which it happened, if any.
    pub fn stream(&self) -> Option<&str> {
        self.0.stream.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(stream) = &self.0.stream {
            write!(f, "{stream}: ")?;
        }
        f.write_str(&self.0.message)?;
        match &self.0.remedy {
            Some(remedy) => write!(f, ". {remedy}."),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.0.kind)
    }
}

impl std::error::Error for Error {}
