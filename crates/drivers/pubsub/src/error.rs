//! What a failed call means.

use std::{collections::HashMap, error::Error as StdError, iter::successors};

use ackline_core::{Error, ErrorKind};
use prost::Message;
use tonic::{Code, Status};

use crate::{
    credentials,
    name::{Kind, Name},
};

/// A call, as an error describes it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Completes "cannot … topic `orders`".
    pub action: &'static str,
    pub target: &'a Name,
    /// The predefined role that allows it.
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
    Publisher,
    Subscriber,
    Viewer,
    Editor,
}

/// A failed call, with the server's answer if it gave one.
pub struct Failure {
    pub error: Error,
    pub answer: Option<Status>,
}

impl Failure {
    pub fn code(&self) -> Option<Code> {
        self.answer.as_ref().map(Status::code)
    }

    /// What a subscription that confirms acks one by one says of each ack id that failed.
    pub fn by_ack_id(&self) -> HashMap<String, String> {
        let details = self.answer.as_ref().map_or(&[][..], Status::details);
        let details = gcloud_googleapis::rpc::Status::decode(details).unwrap_or_default().details;
        (details.iter().filter(|any| any.type_url.ends_with("/google.rpc.ErrorInfo")))
            .filter_map(|any| ErrorInfo::decode(any.value.as_slice()).ok())
            .filter(|info| info.reason == "EXACTLY_ONCE_ACKID_FAILURE")
            .flat_map(|info| info.metadata)
            .collect()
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

/// The part of `google.rpc.ErrorInfo` that acks need.
#[derive(Clone, PartialEq, Message)]
struct ErrorInfo {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(map = "string, string", tag = "3")]
    metadata: HashMap<String, String>,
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
pub fn broken(cause: &(dyn StdError + 'static), host: &str) -> Error {
    let innermost = chain(cause).last().unwrap_or(cause);
    if chain(cause).any(|cause| cause.is::<tonic::ConnectError>()) {
        return Error::new(ErrorKind::Connection, format!("cannot connect to {host}: {innermost}"));
    }
    Error::new(ErrorKind::Connection, format!("the connection to {host} broke: {innermost}"))
        .in_doubt()
}

/// A call that the server answered with a failure.
pub fn classify(status: &Status, call: Call<'_>) -> Error {
    let Call { action, target, role } = call;
    let said = match status.message().trim().trim_end_matches('.') {
        "" => status.code().description(),
        said => said,
    };
    let failed = |kind| Error::new(kind, format!("cannot {action} {target}: {said}"));
    match status.code() {
        Code::ResourceExhausted => failed(ErrorKind::Transient),
        Code::Unavailable
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::Internal
        | Code::Unknown
        | Code::Cancelled => failed(ErrorKind::Transient).in_doubt(),
        Code::NotFound if target.kind == Kind::Project || said.contains("project not found") => {
            let message =
                format!("project `{}` does not exist, or you cannot see it", target.project);
            Error::new(ErrorKind::NotFound, message)
                .remedy("Use an id that `gcloud projects list` shows")
        }
        Code::NotFound => missing(target),
        Code::AlreadyExists => Error::new(ErrorKind::Conflict, format!("{target} exists already")),
        Code::Unauthenticated => {
            credentials::denied(format!("the credentials were refused: {said}"))
        }
        Code::PermissionDenied => {
            let role = match role {
                Role::Publisher => "publisher",
                Role::Subscriber => "subscriber",
                Role::Viewer => "viewer",
                Role::Editor => "editor",
            };
            failed(ErrorKind::Denied).remedy(format!(
                "Check the project's id, and that this account has roles/pubsub.{role}"
            ))
        }
        Code::InvalidArgument => failed(ErrorKind::Rejected),
        Code::Unimplemented => failed(ErrorKind::Unsupported),
        Code::Ok | Code::FailedPrecondition | Code::OutOfRange | Code::DataLoss => {
            failed(ErrorKind::Other)
        }
    }
}

pub fn missing(name: &Name) -> Error {
    let Name { project, id, .. } = name;
    let address = match name.kind {
        Kind::Subscription => format!("'pubsub://{project}/TOPIC?subscription={id}'"),
        _ => format!("'pubsub://{project}/{id}?subscription=NAME'"),
    };
    Error::new(ErrorKind::NotFound, format!("{name} does not exist")).remedy(format!(
        "Make it with `ackline create {address}`, or see what exists with `ackline ls \
         pubsub://{project}`"
    ))
}

#[cfg(test)]
mod tests {
    use ackline_core::ErrorClass::{Permanent, Transient};

    use super::*;

    #[test]
    fn only_outages_and_throttling_are_retried_and_only_outages_leave_doubt() {
        let target = &Name::new(Kind::Topic, "shop", "orders").unwrap();
        let call = Call { action: "publish to", target, role: Role::Publisher };
        for (code, class, in_doubt, words) in [
            (Code::ResourceExhausted, Transient, false, "`orders`"),
            (Code::Unavailable, Transient, true, "`orders`"),
            (Code::DeadlineExceeded, Transient, true, "`orders`"),
            (Code::Internal, Transient, true, "`orders`"),
            (Code::NotFound, Permanent, false, "ackline create 'pubsub://shop/orders"),
            (Code::PermissionDenied, Permanent, false, "roles/pubsub.publisher"),
            (Code::Unauthenticated, Permanent, false, "gcloud auth"),
            (Code::InvalidArgument, Permanent, false, "`orders`"),
            (Code::FailedPrecondition, Permanent, false, "`orders`"),
        ] {
            let error = classify(&Status::new(code, ""), call);
            assert_eq!((error.class(), error.is_in_doubt()), (class, in_doubt), "{code:?}");
            assert!(error.to_string().contains(words), "{error}");
        }
        let status = Status::not_found("Requested project not found or user does not have access");
        assert!(classify(&status, call).message().starts_with("project `shop`"));
    }
}
