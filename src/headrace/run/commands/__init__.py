"""The commands. Each is a function from a session to a result, in a module that is imported when it is first named."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.run.commands import diff, discover, explain, preview, replay, run, state, verify

__all__ = ["diff", "discover", "explain", "preview", "replay", "run", "state", "verify"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return import_module(f"{__name__}.{name}")
