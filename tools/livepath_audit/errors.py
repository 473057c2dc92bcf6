"""The failures that a user is told about, each with its exit code."""


class AuditError(Exception):
    """A failure with a message that is complete without a traceback."""

    exit_code = 2


class UsageError(AuditError):
    """A wrong call or configuration. The message names the option, or the file and line."""


class CannotCheck(AuditError):
    """Nothing could be checked, which is never reported as a pass."""

    exit_code = 3


class SourceError(Exception):
    """One file cannot be read or parsed. It is listed as skipped and the run goes on."""
