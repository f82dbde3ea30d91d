"""The errors of a database sink."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Code, RunError


def write_failed(table: object, cause: object, hint: str = "Remove the cause and run again.") -> RunError:
    return RunError(Code.WRITE_FAILED, f"Could not write '{table}': {cause}", hint)


@contextmanager
def disk_errors(table: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise write_failed(table, error) from error


def cannot_hold(column: str, detail: str, hint: str = "Cast the column in the pipeline, or leave it out.") -> RunError:
    return RunError(Code.LOSSY_WRITE, f"The sink cannot hold the column '{column}' as it is: {detail}.", hint)


def conflict(table: object) -> RunError:
    return RunError(
        Code.CONFLICT,
        f"Another run changed {table} while this one was reading, so this one wrote nothing there.",
        "Run again; it goes on from what the other run loaded.",
    )


def still_referenced(table: object, cause: str) -> RunError:
    """The error for a write that a foreign key stands in the way of."""
    hint = "Use the mode 'merge' by the referenced key, without a full refresh: it updates rows and deletes none."
    return write_failed(table, f"{cause} Nothing was written.", hint)
