"""An API of repositories and their issues, behind a real server. It pages, and can be slow, throttle and fail."""

import threading
import time
from collections.abc import Callable

from tests.support.api import ApiServer, Reply, Request

REPOS = {"id": "BIGINT", "full_name": "VARCHAR", "stars": "BIGINT"}
ISSUES = {"id": "BIGINT", "state": "VARCHAR", "updated": "BIGINT"}


class Tracker:
    """`issues` has the rows of each repository, listed or not."""

    def __init__(self, server: ApiServer, page_size: int = 3) -> None:
        self.server, self.page_size = server, page_size
        self.repos: list[dict] = []
        self.issues: dict[str, list[dict]] = {}
        self.latency = 0.0
        self.mishap: Callable[[Request], Reply | None] = lambda request: None
        """May answer a request in the API's place."""
        self.most_at_once = self._at_once = self._last_id = 0
        self._lock = threading.Lock()
        server.routes["/repos"] = self._served(self._repos)

    def add_repo(self, name: str, *updated: int | None) -> None:
        self.repos.append({"id": len(self.issues), "full_name": name, "stars": len(self.issues) % 7})
        self.issues[name] = []
        self.server.routes[f"/repos/{name}/issues"] = self._served(lambda request: self._issues(name, request))
        self.add_issues(name, *updated)

    def add_issues(self, name: str, *updated: int | None) -> None:
        for value in updated:
            self._last_id += 1
            state = "closed" if self._last_id % 3 else "open"
            self.issues[name].append({"id": self._last_id, "state": state, "updated": value})

    def catalog(self, is_declared: bool = False, **issues: object) -> dict:
        """Return the options of a catalog. `issues` go over the keys of that endpoint."""
        paged = {"response_path": "rows", "pagination": {"strategy": "cursor", "cursor_path": "next"}}
        repos = {"path": "/repos", "filter_params": {"full_name": "name"}, "schema": REPOS if is_declared else None}
        own = {
            "path": "/repos/{repos.full_name}/issues",
            "for_each": {"endpoint": "repos", "columns": {"repo": "full_name", "stars": "stars"}},
            "watermark_params": {"updated": "since"},
            "schema": ISSUES if is_declared else None,
        }
        endpoints = {"repos": paged | repos, "issues": paged | own | issues}
        return {"type": "rest_api", "base_url": self.server.url, "retry_delay": 0, "endpoints": endpoints}

    def rows(self) -> list[dict]:
        """Return the issues of the listed repositories, in order, with the added columns."""
        added = [{"repo": repo["full_name"], "stars": repo["stars"]} for repo in self.repos]
        return [issue | columns for columns in added for issue in self.issues[columns["repo"]]]

    def asked(self) -> set[str]:
        """Return the repositories whose issues were requested since the last call."""
        paths = {request.path for request in self.server.requests if request.path.endswith("/issues")}
        self.server.requests.clear()
        return {path.removeprefix("/repos/").removesuffix("/issues") for path in paths}

    def _repos(self, request: Request) -> dict:
        name = request.params.get("name")
        return _page([repo for repo in self.repos if name in (None, repo["full_name"])], request, 50)

    def _issues(self, name: str, request: Request) -> dict:
        rows = self.issues[name]
        if "since" in request.params:
            rows = [
                row for row in rows if row["updated"] is not None and row["updated"] >= int(request.params["since"])
            ]
        return _page(rows, request, self.page_size)

    def _served(self, answer: Callable[[Request], dict]) -> Callable[[Request], object]:
        def route(request: Request) -> object:
            with self._lock:
                self._at_once += 1
                self.most_at_once = max(self.most_at_once, self._at_once)
            try:
                time.sleep(self.latency)
                return self.mishap(request) or answer(request)
            finally:
                with self._lock:
                    self._at_once -= 1

        return route


def _page(rows: list[dict], request: Request, size: int) -> dict:
    start = int(request.params.get("cursor", 0))
    return {"rows": rows[start : start + size], "next": start + size if start + size < len(rows) else None}
