"""Keeps a short run short."""

from __future__ import annotations

import gc
import sys
from importlib.abc import MetaPathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.spec.model import Pipeline


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def resume_collector() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def spare_pandas(pipeline: Pipeline) -> None:
    """Keep PyArrow from importing pandas, which it tries once, before its first array, to recognise its objects.

    That is a fifth of a small run, and only a project with Python of its own can have such objects.
    """
    import pyarrow as pa

    from headrace.connectors import BUILT_IN
    from headrace.spec.model import PythonJoint

    kinds = {catalog.type for catalog in pipeline.catalogs.values()}
    has_python = any(isinstance(joint, PythonJoint) for joint in pipeline.joints.values())
    if kinds <= BUILT_IN.keys() - {"function"} and not has_python:
        sys.meta_path.insert(0, finder := _WithoutPandas())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(finder)
