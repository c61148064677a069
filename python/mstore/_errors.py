"""One exception for each kind of error that the command line reports in JSON."""

from typing import ClassVar


class Error(Exception):
    """The base of mstore's exceptions. hint is the next step, if there is one."""

    kind: ClassVar[str] = "other"

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class UsageError(Error, ValueError):
    """An argument is malformed, or does not fit the version."""

    kind = "usage"


class NotFoundError(Error, LookupError):
    """There is no such store, model, version, file or tensor."""

    kind = "not-found"


class CorruptError(Error):
    """Data is damaged or missing, in a store or in what was given to it."""

    kind = "corrupt"


class ConflictError(Error):
    """A tag or a file is in the way, and force=True would replace it."""

    kind = "conflict"


class TooNewError(Error):
    """A later release wrote it, and this one leaves it alone."""

    kind = "too-new"


class UnreachableError(Error, ConnectionError):
    """A remote or a bucket did not answer, or the link kept failing."""

    kind = "unreachable"


class DeniedError(Error):
    """A remote or a bucket refused the login or the token."""

    kind = "denied"


class NoSpaceError(Error, OSError):
    """A disk or a quota is full."""

    kind = "no-space"


class PathPermissionError(Error, PermissionError):
    """A file or a folder may not be read or written."""

    kind = "permission"


class NoSuchPathError(Error, FileNotFoundError):
    """A file or a folder does not exist."""

    kind = "no-such-path"


_BY_KIND = {error.kind: error for error in Error.__subclasses__()}


def from_json(error: dict[str, str]) -> Error:
    return _BY_KIND.get(error["kind"], Error)(error["message"], error["hint"])
