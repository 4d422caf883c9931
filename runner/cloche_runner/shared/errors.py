"""These errors are shown to the user as a message, with no traceback."""


class ClocheError(Exception):
    """A user can act on this failure. The message names the cause and what to try, and is all that is shown."""


class StepError(ClocheError):
    """This failure ends one step. The run goes on if the step tolerates failure."""
