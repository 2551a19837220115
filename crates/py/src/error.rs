//! The engine's errors as the exceptions of `ackline._errors`, and back.

use ackline::{Error, ErrorKind};
use pyo3::{
    prelude::*,
    types::{PyString, PyType},
};

const CLASSES: [(ErrorKind, &str); 20] = [
    (ErrorKind::Connection, "ConnectionError"),
    (ErrorKind::Transient, "TransientError"),
    (ErrorKind::Usage, "UsageError"),
    (ErrorKind::Unsupported, "UnsupportedError"),
    (ErrorKind::NotFound, "NotFoundError"),
    (ErrorKind::Conflict, "ConflictError"),
    (ErrorKind::Denied, "DeniedError"),
    (ErrorKind::TooLarge, "TooLargeError"),
    (ErrorKind::Rejected, "RejectedError"),
    (ErrorKind::HeldBack, "HeldBackError"),
    (ErrorKind::Sequence, "SequenceError"),
    (ErrorKind::Data, "DataError"),
    (ErrorKind::Cursor, "CursorError"),
    (ErrorKind::Expired, "ExpiredError"),
    (ErrorKind::Corrupt, "CorruptError"),
    (ErrorKind::Io, "StorageError"),
    (ErrorKind::Handler, "HandlerError"),
    (ErrorKind::Stalled, "StalledError"),
    (ErrorKind::Closed, "ClosedError"),
    (ErrorKind::Other, "Error"),
];

/// An exception of the class with this name.
#[cold]
pub fn named(class: &str, text: impl AsRef<str>) -> PyErr {
    Python::attach(|py| {
        let made = py
            .import("ackline._errors")
            .and_then(|errors| errors.getattr(class)?.call1((text.as_ref(),)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

#[cold]
pub fn raise(error: Error) -> PyErr {
    let class =
        CLASSES.iter().find(|entry| entry.0 == error.kind()).map_or("Error", |entry| entry.1);
    let exception = named(class, error.to_string());
    Python::attach(|py| {
        let value = exception.value(py);
        let set = value.setattr("stream", error.stream());
        set.and(value.setattr("in_doubt", error.is_in_doubt())).err().unwrap_or(exception)
    })
}

/// The kind that an exception of this class stands for.
pub fn kind_of(class: &str) -> ErrorKind {
    CLASSES.iter().find(|entry| entry.1 == class).map_or(ErrorKind::Other, |entry| entry.0)
}

pub fn usage(text: impl AsRef<str>) -> PyErr {
    named("UsageError", text)
}

/// `expected` completes "`what` must be …". The value is not shown, since it may be a secret.
#[cold]
pub fn wrong_type(what: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    named("WrongTypeError", format!("{what} must be {expected}, not {}", type_name(value)))
}

pub fn type_name(value: &Bound<'_, PyAny>) -> String {
    let name = |class: Bound<'_, PyType>| class.fully_qualified_name().map(|name| name.to_string());
    name(value.get_type()).unwrap_or_else(|_| "an unnamed type".to_owned())
}

/// Puts a place in front of the text of one of our exceptions. Others pass as they are.
#[cold]
pub fn within(py: Python<'_>, error: PyErr, place: impl std::fmt::Display) -> PyErr {
    let value = error.value(py);
    let base = py.import("ackline._errors").and_then(|errors| errors.getattr("Error"));
    if base.and_then(|base| value.is_instance(&base)).unwrap_or(false) {
        _ = value.setattr("args", (format!("{place}: {value}"),));
    }
    error
}

/// The UTF-8 of a string, which a lone surrogate does not have.
#[inline]
pub fn utf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<&'a str> {
    text.to_str()
        .map_err(|_| named("DataError", "the text has a lone surrogate, which UTF-8 cannot hold"))
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for ackline::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(raise)
    }
}
