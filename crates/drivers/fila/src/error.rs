//! What a failed call means.

use std::fmt::Display;

use ackline_core::{Error, ErrorKind};
use ackline_net::{Failure, Host, classify};
use tonic::{Code, Status};

use crate::config::Config;

/// A refusal that did not come as a gRPC status.
pub fn refusal(status: Status) -> Failure {
    Failure { error: classify(&status), answer: Some(status) }
}

pub fn malformed(host: &Host, cause: impl Display) -> Error {
    Error::new(ErrorKind::Other, format!("{host} sent a malformed frame: {cause}"))
        .remedy("Check that it is a Fila server, of a version that ackline knows")
        .in_doubt()
}

pub fn missing(config: &Config) -> Error {
    let (queue, server) = (config.address(&config.queue), config.address(""));
    Error::new(ErrorKind::NotFound, format!("queue `{}` does not exist", config.queue)).remedy(
        format!(
            "Make it with `ackline create '{queue}'`, or see what exists with `ackline ls {server}`"
        ),
    )
}

/// `action` completes "cannot …".
pub fn explain(failure: Failure, action: &str, config: &Config) -> Error {
    let Some(code) = failure.code() else { return failure.error };
    let said = match &config.api_key {
        Some(key) => failure.error.message().replace(key, "(the key)"),
        None => failure.error.message().to_owned(),
    };
    let failed = |kind| Error::new(kind, format!("cannot {action}: {said}"));
    match code {
        Code::NotFound => missing(config),
        Code::AlreadyExists => {
            Error::new(ErrorKind::Conflict, format!("queue `{}` exists already", config.queue))
        }
        Code::Unauthenticated => {
            let message = match config.api_key {
                Some(_) => "the server refused the API key",
                None => "the server needs an API key",
            };
            Error::new(ErrorKind::Denied, message)
                .remedy("Give a valid one as the option `api_key`, as in api_key=${env:NAME}")
        }
        Code::PermissionDenied => failed(ErrorKind::Denied)
            .remedy("Give the API key the produce, consume or admin right on this queue"),
        Code::OutOfRange => failed(ErrorKind::TooLarge),
        _ if failure.error.is_in_doubt() => failed(failure.error.kind()).in_doubt(),
        _ => failed(failure.error.kind()),
    }
}
