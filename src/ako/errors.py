"""The errors that reach the user. Each names a cause and a remedy, and decides the exit status."""


class AkoError(Exception):
    """A bug in ako, unless it is one of the two kinds below."""

    status = 3

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class Refusal(AkoError):
    """A check said no."""

    status = 1


class SetupError(AkoError):
    """Wrong usage or set-up, a broken task or harness included."""

    status = 2
