"""Headrace moves data between databases and files: least read, same answer, exactly once."""

from typing import TYPE_CHECKING

from headrace.errors import HeadraceError, ProjectError, RunError

if TYPE_CHECKING:
    from headrace.api import Project, RunFailed, copy, discover, load, mirror

__all__ = ["HeadraceError", "Project", "ProjectError", "RunError", "RunFailed", "copy", "discover", "load", "mirror"]


def __getattr__(name: str) -> object:
    """The API imports DuckDB and PyArrow, so it is loaded at its first use."""
    if name not in __all__:
        raise AttributeError(f"module 'headrace' has no attribute '{name}'")
    from headrace import api

    return getattr(api, name)
