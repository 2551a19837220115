//! What a failed call means.

use std::collections::HashMap;

use ackline_core::{Error, ErrorKind};
pub use ackline_net::Failure;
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

/// What a subscription that confirms acks one by one says of each ack id that failed.
pub fn by_ack_id(failure: &Failure) -> HashMap<String, String> {
    let details = failure.answer.as_ref().map_or(&[][..], Status::details);
    let details = gcloud_googleapis::rpc::Status::decode(details).unwrap_or_default().details;
    (details.iter().filter(|any| any.type_url.ends_with("/google.rpc.ErrorInfo")))
        .filter_map(|any| ErrorInfo::decode(any.value.as_slice()).ok())
        .filter(|info| info.reason == "EXACTLY_ONCE_ACKID_FAILURE")
        .flat_map(|info| info.metadata)
        .collect()
}

/// The part of `google.rpc.ErrorInfo` that acks need.
#[derive(Clone, PartialEq, Message)]
struct ErrorInfo {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(map = "string, string", tag = "3")]
    metadata: HashMap<String, String>,
}

/// A call that the server answered with a failure.
pub fn classify(status: &Status, call: Call<'_>) -> Error {
    let Call { action, target, role } = call;
    let general = ackline_net::classify(status);
    let said = general.message();
    let failed = general.clone().context(format!("cannot {action} {target}"));
    match status.code() {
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
            failed.remedy(format!(
                "Check the project's id, and that this account has roles/pubsub.{role}"
            ))
        }
        _ => failed,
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
