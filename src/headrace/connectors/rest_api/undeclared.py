"""A name that is not among a catalog's endpoints, read as a path."""

from dataclasses import replace

from headrace.connectors.records.source import Fetch, Pieces
from headrace.connectors.rest_api.source import ApiSource
from headrace.contract import Hint
from headrace.errors import Code, RunError, suggest


class UndeclaredSource(ApiSource):
    """The path `/NAME` as a source. If its read fails, the hint says that the name may be mistyped."""

    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        try:
            yield from super().pieces(hint, fetch)
        except RunError as error:
            advice = f"'{self.name}' is not in 'endpoints', so it was read as a path."
            if self._api.endpoints:
                advice += f" {suggest(self.name, self._api.endpoints)}"
            error.diagnostics = tuple(
                replace(found, hint=f"{advice}\n{found.hint}") if found.code == Code.READ_FAILED else found
                for found in error.diagnostics
            )
            raise
