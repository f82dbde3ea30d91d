"""What the command line may do with a process in which only Headrace's own code runs."""

import gc
import sys


class _WithoutFrames:
    """An import hook by which NumPy and pandas are not installed."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in ("numpy", "pandas"):
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)


_WITHOUT_FRAMES = _WithoutFrames()


def is_fresh() -> bool:
    """Whether the process is the command line's own. One that has PyArrow already is a host, and is left as it is."""
    return "pyarrow" not in sys.modules


def claim() -> None:
    """Note that no other code will run, and hide NumPy and pandas.

    PyArrow imports both where they are installed, which takes nearly as long as a short run. It looks for NumPy only
    once, as it is imported.
    """
    if is_fresh():
        sys.meta_path.insert(0, _WITHOUT_FRAMES)


def is_claimed() -> bool:
    return _WITHOUT_FRAMES in sys.meta_path


def start_collecting() -> None:
    """Turn the garbage collector on, which the command line leaves off while it imports."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
