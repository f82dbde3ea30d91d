"""The placeholders of a child endpoint, such as `{repos.full_name}`, and how a parent's values fill them."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any
from urllib.parse import quote, unquote

from msgspec.structs import replace

from headrace.connectors.records.values import as_json, as_text
from headrace.connectors.rest_api.options import Endpoint
from headrace.errors import Code, ProjectError, RunError

_KEEPS_SLASHES = ":path"
_FIELD = r"""[^{}\s"'.:](?:[^{}"'\n:]|:(?!path\}))*"""
_OF_ANY_ENDPOINT = re.compile(rf"\{{\s*([A-Za-z_][\w-]*)\.{_FIELD}(?::path)?\}}")


class Placeholders:
    """The places in an endpoint's path, parameters and body that take the values of its parent."""

    def __init__(self, name: str, endpoint: Endpoint, parent: str, endpoints: Collection[str]) -> None:
        """Raises if a placeholder names anything but `parent`, or cannot be filled."""
        self._name, self._endpoint, self._parent = name, endpoint, parent
        self._pattern = re.compile(rf"\{{{re.escape(parent)}\.({_FIELD})({_KEEPS_SLASHES})?\}}")
        texts = _texts([endpoint.path, endpoint.params, endpoint.body])
        self.fields = sorted({found[1] for text in texts for found in self._pattern.finditer(text)})
        """The dotted paths of the parent's values."""
        self.is_in_path = set(self.fields) == {
            found[1] for found in self._pattern.finditer(endpoint.path.split("?")[0])
        }
        """Whether the path alone tells the requests for two parents apart."""
        self._whole_in_body = {found[1] for found in map(self._pattern.fullmatch, _texts(endpoint.body)) if found}
        self._check(endpoints)

    def restored(self, text: str) -> str:
        """Return the text of a request with its placeholders as they were written, and not as a URL has them."""
        return re.sub(r"%7B.*?%7D", lambda found: self._unquoted(found[0]), text)

    def _unquoted(self, text: str) -> str:
        return unquote(text) if self._pattern.fullmatch(unquote(text)) else text

    def filled(self, values: Mapping[str, Any]) -> Endpoint:
        """Return the endpoint for one parent. `values` are by field, and none is NULL."""
        endpoint = self._endpoint
        path, mark, query = endpoint.path.partition("?")
        path = self._pattern.sub(lambda found: self._in_path(found, values), path)
        query = self._pattern.sub(lambda found: quote(self._text(found, values), safe=""), query)
        params = {name: self._parameter(name, value, values) for name, value in endpoint.params.items()}
        for field in self._whole_in_body:
            try:
                json.dumps(values[field], allow_nan=False)
            except (TypeError, ValueError):
                raise self._unfit(field, "has a number that a JSON body cannot hold exactly") from None
        return replace(endpoint, path=path + mark + query, params=params, body=self._in_json(endpoint.body, values))

    def _in_path(self, found: re.Match[str], values: Mapping[str, Any]) -> str:
        """Return a value as one segment, or as several. A segment of dots would step along the path."""
        text = self._text(found, values)
        if not text:
            raise self._unfit(found[1], "is empty, and 'path' would then name something else")
        segments = (quote(segment, safe="") for segment in (text.split("/") if found[2] else [text]))
        return "/".join(segment if segment.strip(".") else segment.replace(".", "%2E") for segment in segments)

    def _parameter(self, name: str, given: Any, values: Mapping[str, Any]) -> Any:
        filled = self._in_json(given, values)
        if any(
            item is None or isinstance(item, dict | list) for item in (filled if type(filled) is list else [filled])
        ):
            raise self._unfit(self._pattern.findall(as_json(given))[0][0], f"is nested, which '{name}' cannot take")
        return filled

    def _in_json(self, given: Any, values: Mapping[str, Any]) -> Any:
        if isinstance(given, Mapping):
            return {key: self._in_json(inner, values) for key, inner in given.items()}
        if isinstance(given, list):
            return [self._in_json(inner, values) for inner in given]
        if not isinstance(given, str):
            return given
        if whole := self._pattern.fullmatch(given):
            return values[whole[1]]
        return self._pattern.sub(lambda found: self._text(found, values), given)

    def _text(self, found: re.Match[str], values: Mapping[str, Any]) -> str:
        value = values[found[1]]
        if isinstance(value, dict | list):
            raise self._unfit(found[1], "is a list or an object, which cannot stand in text")
        return as_text(value)

    def _unfit(self, field: str, problem: str) -> RunError:
        message = f"The endpoint '{self._name}' cannot be read for a row of '{self._parent}': its '{field}' {problem}."
        return RunError(Code.BAD_VALUE, message, "Name another field, or leave the row out by a filter.")

    def _check(self, endpoints: Collection[str]) -> None:
        endpoint, parent = self._endpoint, self._parent
        example = f"{{{parent}.id}}"
        for key, given in (("path", endpoint.path), ("params", endpoint.params), ("body", endpoint.body)):
            for text in _texts(given):
                for found in _OF_ANY_ENDPOINT.finditer(self._pattern.sub("", text)):
                    # A body may have braces of its own.
                    if key != "body" or found[1] in endpoints or get_close_matches(found[1], [parent], cutoff=0.8):
                        hint = (
                            f"Write it as {example}. For a value from further up, add it to the columns of '{parent}'."
                        )
                        raise self._mistake(f"has {found[0]} in '{key}', which is no field of '{parent}'", hint)
        if re.search("[{}]", self._pattern.sub("", endpoint.path)):
            raise self._mistake("has braces in 'path' that are no placeholder", f"Write one as {example}.")
        if any(map(self._pattern.search, _texts(endpoint.headers))):
            raise self._mistake("has a placeholder in 'headers'", "Only 'path', 'params' and 'body' take one.")
        if isinstance(endpoint.body, str) and self._pattern.search(endpoint.body):
            hint = "Write the body as a mapping, so that each value is encoded."
            raise self._mistake("has a placeholder in a 'body' that is sent as it is", hint)
        for key in _keys(endpoint.body):
            if self._pattern.search(key) or key.startswith(f"{parent}."):
                hint = f'A placeholder is a value, and needs quotes in YAML: "{example}".'
                raise self._mistake(f"has the key '{key}' in its 'body'", hint)
        if not self.fields:
            hint = f"Put one, such as {example}, in 'path', 'params' or 'body'."
            raise self._mistake("has 'for_each' and no placeholder, so each request would be the same", hint)

    def _mistake(self, problem: str, hint: str) -> ProjectError:
        return ProjectError(Code.BAD_SETTING, f"The endpoint '{self._name}' {problem}.", hint)


def _texts(given: Any) -> Iterator[str]:
    if isinstance(given, str):
        yield given
    elif isinstance(given, Mapping | list):
        for inner in given.values() if isinstance(given, Mapping) else given:
            yield from _texts(inner)


def _keys(given: Any) -> Iterator[str]:
    if isinstance(given, Mapping):
        yield from map(str, given)
        given = list(given.values())
    if isinstance(given, list):
        for inner in given:
            yield from _keys(inner)
