"""Keeps passwords and tokens out of everything Headrace prints or stores."""

import re
from urllib.parse import quote, quote_plus

MASK = "***"
SECRET_KEYS = ("password", "token", "api_key", "client_secret", "secret_key", "secret_access_key", "session_token")

_known: set[str] = set()
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^\s]+(@)")


def remember(secret: str | None) -> None:
    """Mask `secret` from now on, as it is and as a URL would spell it."""
    if secret:
        _known.update({secret, quote(secret, safe=""), quote_plus(secret)})


def redact(text: str) -> str:
    """Return `text` without remembered secrets and without the password of any URL."""
    for secret in sorted(_known, key=len, reverse=True):
        # A short secret is masked only as a whole word: masking every "a" would spell it out.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, MASK, text)
    return _URL_PASSWORD.sub(rf"\1{MASK}\2", text)
