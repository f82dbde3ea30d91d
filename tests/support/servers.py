"""The servers that `make matrix` installs from conda-forge."""

from pathlib import Path

FOLDER = Path.home() / ".cache" / "headrace" / "servers"


def server_folder(name: str) -> Path:
    """The folder in which a server such as `postgres13` is installed. Its programs are in `bin`."""
    folder = FOLDER / name
    if not (folder / "bin").is_dir():
        raise RuntimeError(f"The server {name} is not installed in {folder}. Run `make matrix LEGS={name}`.")
    return folder
