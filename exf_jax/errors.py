"""The errors that users can fix, and their one-line reports in commands."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Invalid input. The message is one line that names the cause, its location and the fix."""


def require_extra(extra: str, *modules: str) -> None:
    """Raises `UserError` with the install command for `extra`, unless `modules` are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"{module} is not installed: in a clone of exf-jax, run pip install '.[{extra}]'"
            )


@contextmanager
def report_user_errors() -> Iterator[None]:
    """Exits with a one-line message and no traceback on a `UserError` or an `OSError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (UserError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
