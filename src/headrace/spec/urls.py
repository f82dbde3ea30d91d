"""Database URLs in SQLAlchemy's style."""

import re

from headrace.secrets import remember

_URL = re.compile(r"(postgres(?:ql)?|mysql|mariadb|sqlite|duckdb)(?:\+\w+)?://(.*)", re.DOTALL | re.IGNORECASE)


def database_options(url: str) -> tuple[str, dict[str, str]] | None:
    """The type and the options of a catalog. Any `+driver` is ignored; `sqlite:///a.db` is relative."""
    if password := re.search(r"://[^:/@]*:(.*)@", url):
        remember(password[1])
    if (parts := _URL.fullmatch(url)) is None:
        return None
    scheme, rest = parts[1].lower(), parts[2]
    if scheme in ("sqlite", "duckdb"):
        return scheme, {"path": rest.removeprefix("/")}
    if "postgres" in scheme:
        return "postgres", {"url": f"postgresql://{rest}"}
    return "mysql", {"url": f"mysql://{rest}"}
