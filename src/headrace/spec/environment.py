"""Reads the environment into the values of profiles and variables."""

import os
import re

from headrace.errors import Code, Diagnostics, Place
from headrace.spec.documents import Entries, Items

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def expanded(value: object, place: Place, unset: Diagnostics) -> object:
    """Replace each `${NAME}` and `${NAME:-default}`, at any depth. A variable that is not set goes to `unset`."""

    def variable(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is None and name not in os.environ:
            hint = f"Set it, or give a default: ${{{name}:-value}}."
            unset.error(Code.MISSING_VARIABLE, f"The environment variable {name} is not set.", hint, place)
        return os.environ.get(name) or default or ""

    if isinstance(value, Entries):
        return {key: expanded(inner, value.where(key), unset) for key, inner in value.items()}
    if isinstance(value, Items):
        return [expanded(inner, place, unset) for inner in value]
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value
