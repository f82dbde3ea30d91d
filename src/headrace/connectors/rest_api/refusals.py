"""Finds the signs that a response with a successful status reports an error, by the words in its keys."""

import re
from collections.abc import Mapping
from typing import Any

from headrace.connectors.rest_api.documents import leaves, words_of

_ERROR = re.compile(
    r"(odata |api )?(errors?|err|fault|exception) ?(code|messages?|msg|description|type|text|details?|no)?"
)
_OUTCOME = re.compile(r"(http |response )?(status|code|status code)|stat|result|type|object")
_FAILED = re.compile(r"(?i)[45]\d\d|error|fail(ed|ure)?|(\w+_)?denied|unauthorized|forbidden")
_COMPLAINT = re.compile(r"message|msg|detail|error (message|description)|reason")
_HARMLESS = re.compile(r"(?i)0+|none|ok|success.*|no (error|(more )?(data|results?|rows|records|items|content)).*")
_ABOUT_ERRORS = re.compile(r"title|instance|path|timestamp|documentation url|stack ?(trace)?")


def is_failure(document: Mapping[str, Any], rows: object) -> bool:
    """Whether it says so in one of the usual ways, which hold even beside rows."""
    failed = any(document.get(key) is False for key in ("ok", "success")) or document.get("status") == "error"
    return failed or any(document.get(key) and document[key] is not rows for key in ("error", "errors"))


def error_key(document: object) -> str | None:
    """Return a key at its top that seems to report an error. A row may have such a field too."""
    for key, value in document.items() if isinstance(document, dict) else ():
        name = words_of(key)
        if _ERROR.fullmatch(name) and value and not _HARMLESS.fullmatch(str(value)):
            return str(key)
        if _OUTCOME.fullmatch(name) and type(value) in (str, int) and _FAILED.fullmatch(str(value)):
            return str(key)
    return None


def complaint_key(document: object) -> str | None:
    """Return a key whose text may be a complaint, unless another key says that all is well."""
    found = dict(leaves(document))
    if found.get("ok") is True or found.get("success") is True or found.get("status") in ("ok", "OK", "success"):
        return None
    texts = (key for key, value in found.items() if value and isinstance(value, str) and not _HARMLESS.fullmatch(value))
    return next((key for key in texts if _COMPLAINT.fullmatch(words_of(key))), None)


def is_usual_in_errors(name: str) -> bool:
    """Whether errors often have a key of these words."""
    return any(pattern.fullmatch(name) for pattern in (_ERROR, _OUTCOME, _COMPLAINT, _ABOUT_ERRORS))
