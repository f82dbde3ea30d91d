"""Imports a project's own Python modules, apart from those of the host program and of other projects."""

import gc
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_LOCK = threading.RLock()
_PROJECTS: dict[Path, "ProjectModules"] = {}


class ProjectModules:
    """The modules imported from one folder. They are in `sys.modules` only while the project's code runs."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.sources: dict[Path, bytes] = {}
        """Each file as it was when it was imported."""
        self.host_threads = set(threading.enumerate())
        """Threads that the project's code cannot have started."""
        self._folders = [str(root)]
        self._host_path = sys.path
        self._names: set[str] = set()
        self._modules: dict[str, ModuleType] = {}

    def defines(self, top: str) -> bool:
        return (self.root / f"{top}.py").is_file() or any((self.root / top).glob("**/*.py"))

    @contextmanager
    def importable(self, top: str) -> Iterator[None]:
        """Make the modules importable, for one thread at a time. The package `top` hides a namesake of the host."""
        with _LOCK:
            tops = {name.partition(".")[0] for name in self._modules}
            if top in sys.modules and self.defines(top) and not self._holds(sys.modules[top]):
                tops.add(top)
            hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
            sys.modules.update(self._modules)
            # The lists are replaced: an import on another thread would skip an entry of a list that shrinks.
            self._host_path, place = sys.path, sys.meta_path.index(PathFinder)
            sys.path = [*self._folders, *self._host_path]
            sys.meta_path = [*sys.meta_path[:place], self, *sys.meta_path[place:]]
            try:
                yield
            finally:
                self._folders += [entry for entry in sys.path if entry not in self._host_path + self._folders]
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                sys.path = self._host_path
                self._modules |= {name: sys.modules.pop(name) for name in self._names & set(sys.modules)}
                sys.modules.update(hidden)

    def clear(self) -> None:
        """Delete the globals of each module, the latest first, so that a finalizer still finds the earlier ones."""
        for module in self._modules.values():
            while vars(module):
                vars(module).popitem()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find a module as Python does, if it is the project's."""
        spec = PathFinder.find_spec(name, path)
        if spec is None or not (name.partition(".")[0] in self._names or (path is None and self._is_own(spec))):
            return None
        self._names.add(name)
        if isinstance(spec.loader, SourceFileLoader):
            file = Path(spec.loader.path)
            self.sources[file] = file.read_bytes()
            spec.loader = _SourceLoader(name, spec.loader.path)
        return spec

    def _is_own(self, spec: ModuleSpec) -> bool:
        """Whether a top-level module lies in the root, or in a folder that the project's code put on the path."""
        folder = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent
        is_installed = "site-packages" in folder.parts or folder in map(Path, self._host_path)
        return folder == self.root or not is_installed

    def _holds(self, module: ModuleType) -> bool:
        """Whether the host imported this module from the root itself."""
        # Through `vars`, a module that makes its attributes up on demand is not set to work.
        files = vars(module).get("__path__") or [vars(module).get("__file__") or ""]
        return any(Path(file).parent == self.root for file in files)


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compile the source. A cached .pyc would pass for current after an edit of the same size in one second."""
        return self.source_to_code(self.get_data(self.path), self.path)


def modules_of(root: Path) -> ProjectModules:
    return _PROJECTS.setdefault(root, ProjectModules(root))


def forget_edited_modules() -> None:
    """Have each project with an edited module import all of its modules again."""
    for root, modules in list(_PROJECTS.items()):
        if any(not file.is_file() or file.read_bytes() != source for file, source in modules.sources.copy().items()):
            _PROJECTS.pop(root, None)


def finalize_modules() -> None:
    """Free what the projects' modules hold, which flushes a file that one left open.

    At exit Python does that only for those in `sys.modules`, and leaves the rest to a collection that the command line
    skips.
    """
    for modules in _PROJECTS.values():
        modules.clear()
    gc.collect()
