"""The error for a commit to an object store or a catalog whose answer never came."""

from headrace.errors import Code, RunError


def unknown_outcome(location: str, detail: str) -> RunError:
    return RunError(
        Code.UNKNOWN_OUTCOME,
        f"{location} may have been written: its commit was cut off. {detail}",
        "Look at the table. Running again is safe, unless the sink appends without a watermark: "
        "then it would add the rows twice.",
    )
