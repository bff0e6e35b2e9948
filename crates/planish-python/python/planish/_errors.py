"""Exceptions, warnings and notes. Their text is what the command prints."""

import logging
import warnings


class Error(Exception):
    """Anything that planish refuses or fails to do."""


class ModelError(Error):
    """The model cannot be read, or holds something that planish does not support."""


class SamplesError(Error, ValueError):
    """Samples, labels or statistics cannot be read, or do not fit the model."""


class UsageError(Error, ValueError):
    """The request makes no sense, whatever the files hold."""


class ModelWarning(UserWarning):
    """Something went through, but deserves a look."""


def warn(message: str) -> None:
    # Past this function and the one of the package that called the native part.
    warnings.warn(message, ModelWarning, stacklevel=3)


def note(message: str) -> None:
    logging.getLogger("planish").info("%s", message)
