"""Which failures a workflow sees, and which are waited out."""

from temporalio.exceptions import ApplicationError

from .. import _errors as errors

FINAL = (
    errors.CorruptError,
    errors.CursorError,
    errors.DataError,
    errors.ExpiredError,
    errors.RejectedError,
    errors.TooLargeError,
    errors.UnsupportedError,
    errors.UsageError,
)
"""No operator can mend these. An outage, a denial or a missing topic must not fail a workflow."""


class StreamError(ApplicationError, errors.Error):
    """A stream cannot be read or written, and trying again would not help.

    Its `type` names the cause, such as `ExpiredError`. Uncaught, it fails its workflow or activity.
    """

    def __init__(self, message: str, type: str | None = None) -> None:
        super().__init__(message, type=type, non_retryable=True)


class UnknownStreamError(errors.Error):
    """This worker has no stream of that name. Another may have, as during a deployment."""
