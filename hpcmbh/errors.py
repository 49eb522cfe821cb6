"""The failures that have an exit status of their own."""


class InputError(ValueError):
    """A job, file or option is wrong. The message names the place and the remedy (status 2)."""


class RunError(RuntimeError):
    """A worker, an injection or the disk failed. Finished work is kept (status 1)."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run early. The same command resumes it (status 75)."""
