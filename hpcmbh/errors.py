"""The failures that have an exit status of their own."""


class InputError(ValueError):
    """A job, file or option is wrong. The message names the place and the remedy (status 2)."""
