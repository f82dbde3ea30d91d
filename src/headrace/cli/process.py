"""What the command line may do with a process in which only Headrace's own code runs."""

import gc
import sys


class _Hiding:
    """An import hook by which some modules are not installed."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)


_WITHOUT_FRAMES = _Hiding("numpy", "pandas")


def is_fresh() -> bool:
    """Whether the process is the command line's own. One that has PyArrow already is a host, and is left as it is."""
    return "pyarrow" not in sys.modules


def start_engine() -> None:
    """Have DuckDB start while the rest is imported. Reading a source's SQL already needs it."""
    if is_fresh():
        from headrace.sql.database import start_ahead

        start_ahead()


def claim() -> None:
    """Note that no other code will run, and hide NumPy and pandas.

    PyArrow imports both where they are installed, which takes nearly as long as a short run. It looks for NumPy only
    once, as it is imported.
    """
    if is_fresh():
        sys.meta_path.insert(0, _WITHOUT_FRAMES)


def is_claimed() -> bool:
    return _WITHOUT_FRAMES in sys.meta_path


def hide_other_clouds() -> None:
    """Spare `pyarrow.fs` importing the file systems of Azure, Google and Hadoop, which are optional to it."""
    if is_claimed():
        sys.meta_path.insert(0, _Hiding("pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs"))


def start_collecting() -> None:
    """Turn the garbage collector on, which the command line leaves off while it imports."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
