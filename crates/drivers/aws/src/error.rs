//! What a failure of SQS or SNS means to the engine.

use std::{error::Error as StdError, io, iter};

use ackline_core::{Error, ErrorKind};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sqs::error::{ConnectorError, ProvideErrorMetadata, SdkError};

/// How the message of a refused permission starts, as against bad credentials.
const FORBIDDEN: &str = "permission is missing";

const SET_CREDENTIALS: &str = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or choose a \
                               profile with AWS_PROFILE and log in to it";

/// The codes with which an entry of a batch is refused for what it holds.
const BAD_CONTENT: &[&str] = &[
    "InvalidMessageContents",
    "InvalidAttributeName",
    "InvalidAttributeValue",
    "InvalidParameter",
    "InvalidParameterValue",
    "ParameterValueInvalid",
];

/// One request, as errors describe it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The permission that it needs, such as `sqs:SendMessage`.
    pub action: &'static str,
    /// The region, and the endpoint if one is set.
    pub place: &'a str,
    /// The profile that the user chose, if any.
    pub profile: Option<&'a str>,
}

/// Whether a request failed only for want of a permission, so that others may still work.
pub fn is_forbidden(error: &Error) -> bool {
    error.kind() == ErrorKind::Denied && error.message().starts_with(FORBIDDEN)
}

impl Call<'_> {
    /// Classifies the failure of a whole request.
    pub fn failed<E>(self, error: &SdkError<E>) -> Error
    where
        E: StdError + ProvideErrorMetadata + 'static,
    {
        if let Some(cause) = causes(error).find_map(|cause| cause.downcast_ref()) {
            let error = no_credentials(cause);
            return match self.profile {
                Some(profile) => error.context(format!("profile `{profile}`")),
                None => error,
            };
        }
        match error {
            SdkError::ServiceError(reply) => {
                let (code, text) = (error.code(), error.message().unwrap_or_default());
                let status = reply.raw().status().as_u16();
                let kind = match status {
                    408 | 429 | 500.. => ErrorKind::Transient,
                    // A success whose body was cut short or is not the service's.
                    200..300 => ErrorKind::Transient,
                    401 | 403 => ErrorKind::Denied,
                    _ => ErrorKind::Other,
                };
                match code {
                    Some(code) => self.refused(code, text, kind),
                    None => self
                        .refused(&format!("HTTP {status}"), "", kind)
                        .remedy(format!("Check the endpoint, and any proxy, for {}", self.place)),
                }
            }
            SdkError::ConstructionFailure(_) => {
                Error::usage(format!("cannot build a request: {}", root_cause(error)))
            }
            SdkError::DispatchFailure(failure) if failure.is_user() || bad_endpoint(error) => {
                Error::usage(format!("cannot send a request: {}", root_cause(error)))
                    .remedy("Check the region and the AWS endpoint settings")
            }
            // The connection was never made, so nothing was sent.
            _ if mentions(error, &["client error (connect)"]) => {
                self.unreachable(&root_cause(error))
            }
            _ => self.unreachable(&root_cause(error)).in_doubt(),
        }
    }

    pub fn unreachable(self, cause: &str) -> Error {
        Error::new(ErrorKind::Connection, format!("cannot reach {}: {cause}", self.place))
            .remedy("Check the network, the region and any endpoint setting")
    }

    /// Classifies a failed entry of a reply that was otherwise a success.
    pub fn entry_failed(self, code: &str, text: Option<&str>, sender_fault: bool) -> Error {
        // The sender's fault need not be the message's, and only that makes a dead letter.
        let kind = match sender_fault {
            false => ErrorKind::Transient,
            true if BAD_CONTENT.contains(&short(code)) => ErrorKind::Rejected,
            true => ErrorKind::Other,
        };
        self.refused(code, text.unwrap_or_default(), kind)
    }

    /// An entry that a reply lists neither as a success nor as a failure.
    pub fn entry_missing(self) -> Error {
        let message = format!("the reply to {} does not mention the message", self.action);
        Error::new(ErrorKind::Transient, message).in_doubt()
    }

    /// `otherwise` is the kind of a code that has no rule here.
    fn refused(self, code: &str, text: &str, otherwise: ErrorKind) -> Error {
        let Self { action, place, .. } = self;
        let short = short(code);
        // Only the first line: after it, the complaint about a signature repeats the session token.
        let line: String = text.lines().next().unwrap_or_default().chars().take(700).collect();
        let said = format!("{code}: {line}");
        let said = said.trim_end_matches(['.', ':', ' ']);
        let plain = |kind| Error::new(kind, format!("{action} failed: {said}"));
        let clock = || plain(ErrorKind::Transient).remedy("Check this machine's clock");
        let forbidden = || {
            Error::new(ErrorKind::Denied, format!("{FORBIDDEN} for {action}: {said}"))
                .remedy(format!("Allow {action} for these credentials, or use others"))
        };
        match short {
            "RequestThrottled"
            | "Throttling"
            | "Throttled"
            | "TooManyRequests"
            | "RequestLimitExceeded"
            | "BandwidthLimitExceeded"
            | "PriorRequestNotComplete"
            | "SlowDown"
            | "KmsThrottled"
            | "KMS.Throttling"
            | "KMSThrottling"
            | "OverLimit"
            | "ConcurrentAccess" => plain(ErrorKind::Transient),
            // KMS failed, and the key is not at fault.
            "KMS.KMSInternal" | "KMS.DependencyTimeout" | "KMS.KeyUnavailable" => {
                plain(ErrorKind::Transient)
            }
            "InternalError" | "InternalFailure" | "ServiceUnavailable" | "RequestTimeout" => {
                plain(ErrorKind::Transient).in_doubt()
            }
            "RequestExpired" | "RequestTimeTooSkewed" => clock(),
            _ if line.starts_with("Signature expired") || line.starts_with("Signature not yet") => {
                clock()
            }
            // To credentials that may not look a queue up, SQS does not say whether it exists.
            "NonExistentQueue" | "QueueDoesNotExist" if text.contains("not have access") => {
                forbidden()
            }
            "NonExistentQueue" | "QueueDoesNotExist" => not_found("queue", place),
            "NotFound" if action.starts_with("sns:") => not_found("topic", place),
            "QueueAlreadyExists" | "QueueNameExists" => exists("queue"),
            // Not a conflict, which would tell the caller that the queue is there.
            "QueueDeletedRecently" => {
                Error::new(ErrorKind::Other, "a queue of this name was just deleted")
                    .remedy("Wait 60 seconds, as SQS requires, or choose another name")
            }
            "MessageNotInflight" | "ReceiptHandleIsInvalid" => lease_lost(),
            "InvalidParameterValue"
                if text.contains("ReceiptHandle") || text.contains("Total VisibilityTimeout") =>
            {
                lease_lost()
            }
            "AccessDenied" | "AuthorizationError" => forbidden(),
            // The service's words are left out, since they can quote the request's credentials.
            "InvalidClientTokenId"
            | "UnrecognizedClient"
            | "SignatureDoesNotMatch"
            | "InvalidSignature"
            | "IncompleteSignature"
            | "InvalidSecurity"
            | "ExpiredToken"
            | "InvalidAccessKeyId"
            | "MissingAuthenticationToken" => {
                Error::new(ErrorKind::Denied, format!("AWS refused the credentials ({code})"))
                    .remedy(SET_CREDENTIALS)
            }
            "BatchRequestTooLong" => plain(ErrorKind::TooLarge),
            _ if BAD_CONTENT.contains(&short)
                && (text.contains("must be shorter than") || text.contains("too long")) =>
            {
                plain(ErrorKind::TooLarge)
            }
            _ if otherwise == ErrorKind::Transient => plain(otherwise).in_doubt(),
            _ if short.starts_with("Kms") || short.starts_with("KMS") => plain(ErrorKind::Denied)
                .remedy("Check that the KMS key is enabled and that these credentials may use it"),
            _ => plain(otherwise),
        }
    }
}

/// A code without what differs between the services and their protocols.
fn short(code: &str) -> &str {
    code.trim_start_matches("AWS.SimpleQueueService.").trim_end_matches("Exception")
}

pub fn not_found(noun: &str, place: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("the {noun} does not exist in {place}"))
        .remedy("Check the name, region and account, or make it with `ackline create`")
}

pub fn exists(noun: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("the {noun} exists already"))
}

/// A reply that lacks what every reply of its kind has.
pub fn malformed(what: &str) -> Error {
    Error::new(ErrorKind::Transient, format!("the reply holds no {what}"))
        .remedy("Check that the endpoint is one of SQS or SNS")
}

fn lease_lost() -> Error {
    Error::new(ErrorKind::Expired, "the message's lease ran out, so it will be delivered again")
}

fn no_credentials(error: &CredentialsError) -> Error {
    // What STS and single sign-on say when busy. Each provider wraps it in a type of its own.
    const BUSY: &[&str] = &[
        "throttling",
        "toomanyrequests",
        "serviceunavailable",
        "internalfailure",
        "idpcommunication",
    ];
    let outage = matches!(error, CredentialsError::ProviderTimedOut(_))
        || mentions(error, BUSY)
        || causes(error)
            .filter_map(|cause| cause.downcast_ref::<ConnectorError>())
            .any(|cause| cause.is_io() || cause.is_timeout());
    let failed = || format!("cannot get AWS credentials: {}", root_cause(error));
    match error {
        CredentialsError::CredentialsNotLoaded(_) => {
            Error::new(ErrorKind::Denied, "no AWS credentials were found")
        }
        _ if outage => return Error::new(ErrorKind::Connection, failed()),
        _ => Error::new(ErrorKind::Denied, failed()),
    }
    .remedy(SET_CREDENTIALS)
}

/// The SDK reports an endpoint that it cannot use in words only. A socket's error has the same word
/// in "transport endpoint is not connected".
fn bad_endpoint(error: &(dyn StdError + 'static)) -> bool {
    !causes(error).any(|cause| cause.is::<io::Error>()) && mentions(error, &["endpoint"])
}

/// `words` are in lower case.
fn mentions(error: &(dyn StdError + 'static), words: &[&str]) -> bool {
    let mut texts = causes(error).map(|cause| cause.to_string().to_ascii_lowercase());
    texts.any(|text| words.iter().any(|word| text.contains(word)))
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

fn root_cause(error: &(dyn StdError + 'static)) -> String {
    let text = causes(error).last().unwrap_or(error).to_string();
    text.lines().next().unwrap_or_default().trim_end_matches(['.', ':']).to_owned()
}

#[cfg(test)]
mod tests {
    use ErrorKind::*;
    use aws_sdk_sqs::error::ErrorMetadata;

    use super::*;

    const CALL: Call = Call { action: "sns:Publish", place: "eu-west-1", profile: None };

    #[test]
    fn each_code_has_the_kind_that_the_engine_must_act_on() {
        let expired = "Value x for parameter ReceiptHandle is invalid. Reason: It has expired.";
        let too_late = "Reason: Total VisibilityTimeout for the message is beyond the limit";
        for (code, text, kind, in_doubt) in [
            ("RequestThrottled", "", Transient, false),
            ("ThrottlingException", "", Transient, false),
            ("Throttled", "", Transient, false),
            ("KMS.ThrottlingException", "", Transient, false),
            ("KMSThrottling", "", Transient, false),
            ("OverLimit", "", Transient, false),
            ("InternalError", "", Transient, true),
            ("SignatureDoesNotMatch", "Signature expired: 20260101T000000Z", Transient, false),
            ("SignatureDoesNotMatch", "", Denied, false),
            ("KMS.DisabledException", "", Denied, false),
            ("AWS.SimpleQueueService.NonExistentQueue", "", NotFound, false),
            ("NotFound", "", NotFound, false),
            ("AWS.SimpleQueueService.MessageNotInflight", "", Expired, false),
            ("InvalidParameterValue", expired, Expired, false),
            ("InvalidParameterValue", too_late, Expired, false),
            ("InvalidParameter", "Invalid parameter: Message too long", TooLarge, false),
            ("InvalidMessageContents", "", Rejected, false),
        ] {
            let error = CALL.entry_failed(code, Some(text), true);
            assert_eq!((error.kind(), error.is_in_doubt()), (kind, in_doubt), "{code} {text}");
        }
        let unknown = CALL.entry_failed("Novel", None, false);
        assert_eq!((unknown.kind(), unknown.is_in_doubt()), (Transient, true));
    }

    #[test]
    fn a_failure_to_send_is_retried_only_if_it_can_pass() {
        let other = |error| ConnectorError::other(Box::new(error), None);
        let socket = io::Error::other("Transport endpoint is not connected");
        for (cause, kind) in [
            (ConnectorError::io(socket.into()), Connection),
            (ConnectorError::other("endpoint must contain scheme".into(), None), Usage),
            (other(CredentialsError::not_loaded("no providers")), Denied),
            (other(CredentialsError::provider_error("the token has expired")), Denied),
            (other(CredentialsError::provider_error("unhandled error (Throttling)")), Connection),
            (
                other(CredentialsError::provider_error(ConnectorError::timeout("".into()))),
                Connection,
            ),
        ] {
            let error = CALL.failed(&SdkError::<ErrorMetadata>::dispatch_failure(cause));
            assert_eq!(error.kind(), kind, "{error}");
        }
    }

    #[test]
    fn a_missing_permission_differs_from_bad_credentials() {
        assert!(is_forbidden(&CALL.entry_failed("AccessDeniedException", None, true)));
        assert!(!is_forbidden(&CALL.entry_failed("InvalidClientTokenId", None, true)));
    }
}
