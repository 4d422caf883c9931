class ClocheError(Exception):
    """A failure that a user can act on. The message names the cause and what to try, and is all that is shown."""


class StepError(ClocheError):
    """Fails one step. The run goes on if the step tolerates failure."""
