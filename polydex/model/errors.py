"""Every error that a caller can see. The class says whose fault it is; `code` says what happened."""

import difflib
from collections.abc import Iterable


class PolydexError(Exception):
    """Base of all errors. `code` is stable and meant for programs; the message is for people."""

    status = 500

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InvalidRequest(PolydexError):
    """The request is wrong and changed nothing. Sending it again will not help."""

    status = 400


class Unauthorized(PolydexError):
    """The access key is missing or wrong."""

    status = 401


class Forbidden(PolydexError):
    """The caller may not do this here."""

    status = 403


class NotFound(PolydexError):
    """The table, index or row does not exist."""

    status = 404


class Conflict(PolydexError):
    """The request clashes with what exists, and changed nothing."""

    status = 409


class ConditionFailed(Conflict):
    """A write's `if` condition was false, so its whole batch was dropped."""


class StorageError(PolydexError):
    """The disk failed, is full, or holds damaged data."""


class Unavailable(PolydexError):
    """The request cannot be served now, but may be later."""

    status = 503


_BY_STATUS = {kind.status: kind for kind in (InvalidRequest, Unauthorized, Forbidden, NotFound, Conflict, Unavailable)}
_BY_CODE = {"condition_failed": ConditionFailed, "storage_failed": StorageError}


def from_response(status: int, code: str, message: str) -> PolydexError:
    """The error that a server reported, as the class that the embedded API raises."""
    kind = _BY_CODE.get(code) or _BY_STATUS.get(status) or (InvalidRequest if status < 500 else PolydexError)
    return kind(code, message)


def invalid(message: str) -> InvalidRequest:
    return InvalidRequest("invalid_request", message)


def over_limit(what: str, limit: int) -> InvalidRequest:
    return InvalidRequest("limit_exceeded", f"over the limit of {limit:,} {what}")


def shown(value: object) -> str:
    """A caller's value, short enough for a one-line message."""
    text = repr(value[:80] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def hint(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name[:255], list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
