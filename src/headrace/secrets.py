"""Keeps passwords and tokens out of everything Headrace prints or stores."""

import re
from urllib.parse import quote, quote_plus

MASK = "***"
SECRET_KEYS = ("password", "token", "api_key", "client_secret", "secret_key", "secret_access_key", "session_token")

_known: set[str] = set()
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


def redact(text: str) -> str:
    """Return `text` without remembered secrets and without the password or token of any URL."""
    for secret in sorted(_known, key=len, reverse=True):
        # A short secret is masked only as a whole word: masking every "a" would spell it out.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, MASK, text)
    return _PARAMETER.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}\2", text))
