"""Where Spark is. Nothing here imports PySpark."""

import os
import re
import shutil
import socket
from pathlib import Path

from headrace.contract import Options
from headrace.errors import Code, ProjectError, RunError

_ADDRESS = re.compile(r"(spark|sc)://([^/]+)")
_PORTS = {"spark": 7077, "sc": 15002}


class SparkOptions(Options, frozen=True, kw_only=True):
    """The settings of a Spark engine in a profile."""

    master: str | None = None
    remote: str | None = None
    conf: dict[str, str | int | float | bool] = {}  # noqa: RUF012
    shared_paths: bool = False
    """Local paths are the same on every executor, as on a network file system."""

    def __post_init__(self) -> None:
        if self.master and self.remote:
            raise ProjectError(Code.BAD_SETTING, "A Spark engine has 'master' or 'remote', not both.", "Keep one.")

    @property
    def url(self) -> str:
        """The address without its parameters, which may hold a token."""
        return (self.master or self.remote or "local").partition("/;")[0]

    def addresses(self) -> list[tuple[str, int]]:
        if not (found := _ADDRESS.match(self.url)):
            return []
        hosts = (re.fullmatch(r"\[?(.*?)\]?(?::(\d{1,5}))?", part) for part in found[2].split(","))
        return [(host[1], int(host[2] or _PORTS[found[1]])) for host in hosts if host]

    @property
    def is_on_this_machine(self) -> bool:
        own = ("localhost", "::1", socket.gethostname())
        hosts = [host for host, _ in self.addresses()]
        return self.url.startswith("local") or (bool(hosts) and all(h in own or h.startswith("127.") for h in hosts))

    def check_reachable(self) -> None:
        """Fail at once if no address answers. Spark itself would retry for minutes."""
        problem = None
        for address in self.addresses():
            try:
                return socket.create_connection(address, timeout=5).close()
            except (OSError, OverflowError) as error:
                problem = error
        if problem:
            hint = "Check the engine's 'master' or 'remote', and that the cluster is up."
            raise RunError(Code.SPARK_UNAVAILABLE, f"Spark cannot be reached at {self.url}: {problem}.", hint)
        return None


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(home, "bin")) if home else None):
        where = f"in JAVA_HOME, {home}" if home else "on the PATH"
        hint = "Install Java 17 or later, and put it on the PATH or name it in JAVA_HOME."
        raise RunError(Code.SPARK_UNAVAILABLE, f"Spark needs Java, and there is none {where}.", hint)
