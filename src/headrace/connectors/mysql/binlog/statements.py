"""Tells which tables a statement in the binlog may have changed. In doubt, that is any."""

import re

from headrace.connectors.mysql.binlog.events import COMPRESSED_QUERY, inflated

Xid = tuple[bytes, bytes]
"""The two names of an XA transaction."""

# The server runs what is in a comment that starts with an exclamation mark.
_LEADING = re.compile(rb"(?:\s+|/\*!\d*|/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*)*+", re.S)
_HARMLESS = re.compile(
    rb"(BEGIN|COMMIT|ROLLBACK|SAVEPOINT|RELEASE|XA|GRANT|REVOKE|FLUSH|SET\s+(PASSWORD|DEFAULT\s+ROLE)"
    rb"|ANALYZE\s+TABLES?|(CREATE|ALTER|DROP|RENAME)\s+(USER|ROLE)"
    # The server starts the definition of a view, trigger, event or routine so.
    rb"|(CREATE(\s+OR\s+REPLACE)?|ALTER)\s+(ALGORITHM|DEFINER))\b",
    re.I,
)
_DDL = re.compile(rb"(CREATE|ALTER|DROP|RENAME|TRUNCATE|OPTIMIZE|REPAIR)\b", re.I)
_WITH_QUERY = re.compile(rb"CREATE\b.*(?<![a-z_])(SELECT\b|VALUES\b(?!\s+(LESS|IN)\b))", re.I | re.S)
_QUOTED = re.compile(rb"'[^']*'|`[^`]*`|\"[^\"]*\"")
# In some character sets, the second byte of a character is that of a backtick.
_ESCAPED_QUOTE = re.compile(rb"\\|[\x80-\xff]`")
_HIDES_QUOTES = re.compile(rb"[#\[]|/\*|--")
"""Outside quotes, each of these may start a comment or a name in which a quote means nothing."""
_XA_END = re.compile(rb"XA (COMMIT|ROLLBACK) X'(\w*)',X'(\w*)'")


class Statement:
    """The statement of a query event."""

    def __init__(self, kind: int, body: bytes) -> None:
        start = 13 + int.from_bytes(body[11:13], "little")
        end = start + body[8]
        self._database = body[start:end]
        text = inflated(body[end + 1 :]) if kind == COMPRESSED_QUERY else body[end + 1 :]
        leading = _LEADING.match(text)
        self.text = text[leading.end() :] if leading else text

    @property
    def is_harmless(self) -> bool:
        return _HARMLESS.match(self.text) is not None

    @property
    def is_ddl(self) -> bool:
        """Whether it changes only tables that it names. Others may reach any, by a trigger, a view or a routine."""
        if not _DDL.match(self.text):
            return False
        bare = _QUOTED.sub(b" ", self.text)
        is_sure = not _ESCAPED_QUOTE.search(self.text) and not _HIDES_QUOTES.search(bare)
        return not _WITH_QUERY.match(bare if is_sure else self.text)

    @property
    def ended_xa(self) -> tuple[Xid, bool] | None:
        """The XA transaction that it ends, and whether by a commit."""
        if (found := _XA_END.match(self.text)) is None:
            return None
        return (bytes.fromhex(found[2].decode()), bytes.fromhex(found[3].decode())), found[1] == b"COMMIT"

    def may_name(self, database: str, table: str) -> bool:
        is_default = self._database.decode(errors="replace").lower() == database.lower()
        return self._has_word(table) and (is_default or self._has_word(database))

    def _has_word(self, name: str) -> bool:
        if not name.isascii():
            # The text is in its client's character set.
            return not self.text.isascii() or b"?" in self.text
        spelled = re.sub(rb'[`"]', rb"\g<0>+", re.escape(name.encode()))
        # A digit before it may be the end of a comment's version.
        return re.search(rb"(?<![a-z_$])" + spelled + rb"(?![\w$])", self.text, re.I) is not None
