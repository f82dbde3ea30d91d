"""Builds HTML. Every string is redacted and escaped on its way in, unless it is Markup already."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from headrace.secrets import redact


class Markup(str):
    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """An element. `name` may have classes: `div.card.wide`. Attributes are the page's own values, never the user's."""
    name, *classes = name.split(".")
    pairs = {key.replace("_", "-"): value for key, value in attributes.items()}
    if classes:
        pairs["class"] = " ".join(classes)
    written = "".join(f' {key}="{escape(str(value))}"' for key, value in pairs.items())
    return Markup(f"<{name}{written}>{_joined(content)}</{name}>")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(redact(content))
    return "".join(map(_joined, content or ()))
