"""Failures that gmonk can explain. The command line prints them without a traceback."""


class GmonkError(Exception):
    """The message names the object, the finding and, where there is one, the next command."""


class UsageError(GmonkError):
    """The arguments make no sense together."""


class StaleJournalError(GmonkError):
    """The daemon has not caught up, so the journal cannot be trusted for a write."""


class StoppedError(GmonkError):
    """A tool was not called, because its run or role is stopped."""

    SQLSTATE = "55G01"  # of every statement that the server refuses for that reason


class SuspendedError(GmonkError):
    """The server ended a reversal whose command had fallen silent while it blocked others. It can be run again."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"{finding} Run it again.")
        self.finding = finding
