//! What a failed call means.

use std::{error::Error as StdError, fmt::Display, iter::successors, time::Duration};

use ackline_core::{Error, ErrorKind};
use tonic::{Code, Status};

/// A failed call, with the server's answer if it gave one.
#[derive(Debug)]
pub struct Failure {
    /// The failure as the engine should see it, unless the driver knows better.
    pub error: Error,
    /// What the server said.
    pub answer: Option<Status>,
}

impl Failure {
    /// The code of the server's answer.
    pub fn code(&self) -> Option<Code> {
        self.answer.as_ref().map(Status::code)
    }

    pub(crate) fn of(status: Status, host: &impl Display) -> Self {
        // A status has a source only if it was made here, of a transport's error.
        match status.source() {
            Some(cause) => broken(cause, host).into(),
            None => Self { error: classify(&status), answer: Some(status) },
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, answer: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    successors(Some(error), |error| (*error).source())
}

/// An error and its causes on one line, each said once.
pub fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let mut text = String::new();
    for cause in chain(error).map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.').to_owned()
}

/// A call that broke on its way to `host` or back.
pub fn broken(cause: &(dyn StdError + 'static), host: &impl Display) -> Error {
    if let Some(known) = chain(cause).find_map(|cause| cause.downcast_ref::<Error>()) {
        return known.clone();
    }
    let innermost = chain(cause).last().unwrap_or(cause);
    refused(innermost, host).unwrap_or_else(|| {
        Error::new(ErrorKind::Connection, format!("the connection to {host} broke: {innermost}"))
            .in_doubt()
    })
}

/// The server's refusal of our certificate. In TLS 1.3 it comes after the handshake, and the HTTP/2
/// library keeps only its text.
pub(crate) fn refused(cause: &dyn StdError, host: &impl Display) -> Option<Error> {
    let text = cause.to_string();
    let alert = text.split_once("received fatal alert: ")?.1;
    let about_us = ["Certificate", "UnknownCA", "AccessDenied", "DecryptError", "HandshakeFailure"];
    about_us.iter().any(|word| alert.contains(word)).then(|| {
        Error::new(ErrorKind::Denied, format!("{host} refused the TLS connection: {alert}"))
            .remedy("Give a client certificate that it trusts, with `tls_cert` and `tls_key`")
    })
}

/// `who` did not answer in time, and may have acted all the same.
pub fn silent(who: &impl Display, timeout: Duration) -> Error {
    Error::new(ErrorKind::Connection, format!("{who} did not answer within {timeout:?}")).in_doubt()
}

/// What a server's answer means where a driver knows no better. The message is the server's text,
/// to which the driver adds a [`context`](Error::context).
pub fn classify(status: &Status) -> Error {
    let said = match status.message().trim().trim_end_matches('.') {
        "" => status.code().description(),
        said => said,
    };
    let failed = |kind| Error::new(kind, said);
    match status.code() {
        Code::ResourceExhausted => failed(ErrorKind::Transient),
        Code::Unavailable
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::Internal
        | Code::Unknown
        | Code::Cancelled => failed(ErrorKind::Transient).in_doubt(),
        Code::NotFound => failed(ErrorKind::NotFound),
        Code::AlreadyExists => failed(ErrorKind::Conflict),
        Code::Unauthenticated | Code::PermissionDenied => failed(ErrorKind::Denied),
        Code::InvalidArgument => failed(ErrorKind::Rejected),
        Code::Unimplemented => failed(ErrorKind::Unsupported),
        Code::Ok | Code::FailedPrecondition | Code::OutOfRange | Code::DataLoss => {
            failed(ErrorKind::Other)
        }
    }
}
