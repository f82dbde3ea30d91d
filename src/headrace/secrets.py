"""Keeps passwords, tokens and secret variables out of everything Headrace prints or stores."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile
from urllib.parse import quote, quote_plus

MASK = "***"
SECRET_KEYS = ("password", "token", "api_key", "client_secret", "secret_key", "secret_access_key", "session_token")

_known: set[str] = set()
_values: set[str] = set()
_TELLING = 12
"""So many of the first characters of a secret variable are masked wherever they stand."""
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^\s]+(@)")
_MISSPELLED = re.compile(r"(?is)^(?:[\w+:]+:/+)?[^/:\s]*:(?!/)(?P<in_url>.+)@|\bpassword=(?P<stated>[^\s&;]+)")
_PARAMETER = re.compile(r"(?i)([?&;][\w.-]{0,40}(?:password|pwd|secret|token|api_?key|signature)=)[^\s&;'\"]+")


def remember(secret: str | None) -> None:
    """Mask `secret` from now on, as it is and as a URL would spell it."""
    if secret:
        _known.update({secret, quote(secret, safe=""), quote_plus(secret)})


def remember_within(text: str) -> None:
    """Mask the password in what may be a URL or a connection string, however malformed."""
    for found in _MISSPELLED.finditer(text):
        remember(found["in_url"] or found["stated"])


def remember_values(values: Iterable[str]) -> None:
    """Mask the values of a secret variable from now on."""
    _values.update(values)


def known_values() -> frozenset[str]:
    """Return the values of secret variables, for another process that has to mask them too."""
    return frozenset(_values)


def masked(text: str) -> str:
    """Return `text` without the values of secret variables."""
    return without_values(text, known_values())


def without_values(text: str, values: frozenset[str]) -> str:
    """Mask `values` however SQL, JSON or a URL spells them, and also where a message has cut one short."""
    forms = _spellings(values)
    if not forms:
        return text
    spans = []
    for form, pattern in forms:
        for found in pattern.finditer(text):
            pairs = zip(form, text[found.start() : found.start() + len(form)], strict=False)
            spans.append((found.start(), found.start() + sum(takewhile(bool, (a == b for a, b in pairs)))))
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]])


@lru_cache(maxsize=8)
def _spellings(values: frozenset[str]) -> list[tuple[str, re.Pattern[str]]]:
    """Return each form of each value, with a pattern that finds where it starts."""
    forms = set()
    for value in values:
        in_sql = value.replace("'", "''")
        on_one_line = in_sql.replace("\n", "', chr(10), '").replace("\r", "', chr(13), '")
        for text in (value, in_sql, on_one_line, value.replace('"', '""')):
            forms |= {text, " ".join(text.split()), repr(text)[1:-1], repr(f'{text}"')[1:-2], quote(text, safe="")}
            forms |= {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], quote_plus(text)}
        forms |= {value.encode().hex(), value.encode().hex().upper(), repr(value.encode())[2:-1]}
    found = []
    for form in filter(None, forms):
        start = re.escape(form[:_TELLING])
        if len(form) < 4:
            # Masking every "a" would spell a short value out. Underscores and punctuation end a word.
            before, after = r"(?<![^\W_])" if form[0].isalnum() else "", r"(?![^\W_])" if form[-1].isalnum() else ""
            start = before + start + after
        heads = "|".join(re.escape(form[:length]) for length in range(min(len(form), _TELLING), 0, -1))
        found.append((form, re.compile(rf"(?={start}|(?<=')(?:{heads})(?:\.\.\.|: |\)|\Z))")))
    return found


def redact(text: str) -> str:
    """Return `text` without remembered secrets and without the password or token of any URL."""
    text = masked(text)
    for secret in sorted(_known, key=len, reverse=True):
        # A short secret is masked only as a whole word: masking every "a" would spell it out.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, MASK, text)
    return _PARAMETER.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}\2", text))
