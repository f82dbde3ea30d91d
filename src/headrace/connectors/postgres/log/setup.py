"""Makes the publication and the slot, or says what an administrator has to do."""

import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import field
from typing import NamedTuple

from headrace.classes import dataclass
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.log.slots import SECONDS_TO_CREATE, Slot, SlotState, creation, transaction
from headrace.connectors.postgres.log.tables import Member, Publication, find_publication
from headrace.connectors.postgres.server import PostgresServer
from headrace.errors import Code, Diagnostic, warning
from headrace.sql.quoting import quote_name, quote_text

_OWN_NAME = re.compile("headrace_[0-9a-f]{16}")
_UNCLAIMED = "For the first load of Headrace into "
_CLAIMED = "Headrace reads these changes through the slot of the same name."

_SERVER = """
SELECT quote_ident(current_user), current_setting('wal_level') = 'logical', pg_is_in_recovery(),
  rolsuper OR rolreplication OR EXISTS (
    SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')),
  has_database_privilege(current_database(), 'CREATE'), current_setting('max_replication_slots')::int,
  ARRAY(SELECT slot_name::text FROM pg_replication_slots ORDER BY 1)
FROM pg_roles WHERE rolname = current_user
"""
_BY_COMMENT = "SELECT pubname FROM pg_publication WHERE obj_description(oid, 'pg_publication') = %s ORDER BY 1"


class _Server(NamedTuple):
    role: str
    is_logical: bool
    is_standby: bool
    may_replicate: bool
    may_create: bool
    most_slots: int
    slots: list[str]


class Lack(NamedTuple):
    """What keeps the log from being read, and the statements that mend it."""

    cause: str
    statements: Sequence[str] = ()


@dataclass
class LogSetup:
    """The slot and the publication of one log. Those that the catalog names are never changed."""

    server: PostgresServer
    name: str | None
    """The slot's, once it is known."""
    warnings: list[Diagnostic] = field(default_factory=list)
    _is_new: bool = False

    def __post_init__(self) -> None:
        self._stored = self.name if _OWN_NAME.fullmatch(self.name or "") else None
        self.name = self.server.options.slot or self._stored

    @property
    def publication(self) -> str | None:
        return self.server.options.publication or self.name

    def prepare(self, connection: PostgresConnection, tables: Collection[Member], destination: str) -> list[Lack]:
        """Publish the tables, and have a slot. If anything is lacking, nothing is made."""
        comment = f"{_UNCLAIMED}{destination}."
        with transaction(connection):
            (facts,) = (_Server(*row) for row in connection.ask(_SERVER))
            if facts.is_standby:
                return [Lack("it is a standby, and the log is read from the primary")]
            if self.name is None:
                left = [name for (name,) in connection.ask(_BY_COMMENT, [comment]) if _OWN_NAME.fullmatch(name)]
                self.name = left[0] if left else f"headrace_{secrets.token_hex(8)}"
            assert self.publication is not None
            slot = Slot(connection, self.name)
            publication, state = find_publication(connection, self.publication), slot.state()
            self._note_replaced(connection)
        if publication and not self.server.options.publication:
            self._update(connection, publication, tables)
        if lacks := self._lacks(facts, publication, state, tables, comment):
            if state and state.bytes_held is not None:
                held = f"{state.bytes_held / 2**20:,.0f} MiB"
                message = f"The slot {self.name} keeps ever more log on the server until it is read: {held} so far."
                self.warnings.append(warning(Code.LOG_HELD, message, self._how_to_remove).outlined())
            return lacks
        if publication is None:
            with transaction(connection, "READ WRITE"):
                connection.defer("; ".join(self._publishing(tables, comment)))
            self._is_new = True
        is_unclaimed = publication is None or (publication.is_owned and _is_unclaimed(publication))
        is_missing = state is None or state.is_lost or (publication is None and not self.server.options.slot)
        if self._make_slot(slot) if is_missing else is_unclaimed:
            made = "the publication and the slot" if is_unclaimed else "the slot"
            self._announce(f"{'Made' if is_missing else 'Took up'} {made}", facts.slots)
        return []

    def finish(self, connection: PostgresConnection, publication: Publication | None, *, is_stored: bool) -> None:
        """Mark a first load's publication as in use; or remove what this run made, if no sink `is_stored` with it."""
        if self._is_new and not is_stored:
            self.drop(connection)
            self.warnings.clear()
        elif is_stored and publication and publication.is_owned and _is_unclaimed(publication):
            with transaction(connection, "READ WRITE"):
                connection.defer(self._commenting(_CLAIMED))

    def drop(self, connection: PostgresConnection) -> None:
        if self.server.options.slot:
            message = f"The slot {self.name} stays, as the catalog names it and Headrace has not made it."
            self.warnings.append(warning(Code.LOG_HELD, message, f"To drop it: {self.removal}"))
        elif self.name:
            Slot(connection, self.name).drop()
            if not self.server.options.publication:
                with transaction(connection, "READ WRITE"):
                    connection.defer(f"DROP PUBLICATION IF EXISTS {self.name}")

    @property
    def removal(self) -> str:
        """The statements that remove the slot, and the publication if it is Headrace's."""
        slot = f"SELECT pg_drop_replication_slot({quote_text(self.name or '')});"
        return slot if self.server.options.publication else f"{slot} DROP PUBLICATION {self.name};"

    @property
    def _how_to_remove(self) -> str:
        command = "" if self.server.options.slot else "use 'headrace state reset --drop-slot', or"
        return f"When the mirrors are no longer wanted, {command or 'run'}: {self.removal}"

    def _note_replaced(self, connection: PostgresConnection) -> None:
        """Warn of what Headrace had made, if the catalog now names another slot or publication."""
        if not (old := self._stored):
            return
        left = [f"SELECT pg_drop_replication_slot('{old}');"] if old != self.name else []
        if old != self.publication and find_publication(connection, old):
            left.append(f"DROP PUBLICATION {old};")
        if left:
            message = f"{old} is left in {self.server}, and no run looks after it, as the catalog names another."
            hint = f"Once every mirror has run, remove it: {' '.join(left)}"
            self.warnings.append(warning(Code.LOG_HELD, message, hint).outlined())

    def _lacks(
        self,
        facts: _Server,
        publication: Publication | None,
        state: SlotState | None,
        tables: Collection[Member],
        comment: str,
    ) -> list[Lack]:
        options, name, lacks = self.server.options, self.name or "", []
        if not facts.is_logical:
            lacks.append(Lack("wal_level is not logical", ["ALTER SYSTEM SET wal_level = logical; -- then restart"]))
        if state is None and len(facts.slots) >= facts.most_slots:
            more = f"ALTER SYSTEM SET max_replication_slots = {len(facts.slots) + 4}; -- then restart"
            lacks.append(Lack(f"all {facts.most_slots} replication slots are taken", [more]))
        slot = [] if lacks else [f"{creation(name)};"]
        if not facts.may_replicate:
            lacks.append(Lack(f"the role {facts.role} lacks REPLICATION", [f"ALTER ROLE {facts.role} REPLICATION;"]))
        if publication is None and (cause := self._cannot_publish(facts, tables)):
            statements = self._publishing(tables, comment)
            if not options.publication:
                statements.append(f"ALTER PUBLICATION {name} OWNER TO {facts.role}")
            lacks.append(Lack(cause, [*(f"{sql};" for sql in statements), *(() if state or options.slot else slot)]))
        if options.slot and state is None:
            lacks.append(Lack(f"there is no slot {name}", [f"{creation(name)};"]))
        elif state and not state.fits:
            lacks.append(Lack(f"the slot {name} is not one of this database with the plugin pgoutput"))
        elif options.slot and state and state.is_lost:
            lacks.append(Lack(f"the server has given up the slot {name}", [self.removal, f"{creation(name)};"]))
        return lacks

    def _cannot_publish(self, facts: _Server, tables: Collection[Member]) -> str | None:
        if self.server.options.publication:
            return f"there is no publication {self.publication}"
        if foreign := [table.name for table in tables if not table.is_owned]:
            return f"only its owner can publish {foreign[0]}"
        return None if facts.may_create else f"the role {facts.role} may not create a publication"

    def _publishing(self, tables: Collection[Member], comment: str) -> list[str]:
        """Return the statements for a new publication: whole rows, with no filter, which no later change can break."""
        create = f"CREATE PUBLICATION {self._sql} FOR TABLE {_listed(tables)}" if tables else None
        marks = [] if self.server.options.publication else [self._commenting(comment)]
        return [create or f"CREATE PUBLICATION {self._sql}", *marks]

    def _commenting(self, comment: str) -> str:
        return f"COMMENT ON PUBLICATION {self._sql} IS {quote_text(comment)}"

    @property
    def _sql(self) -> str:
        name = self.publication or ""
        return name if _OWN_NAME.fullmatch(name) else quote_name(name)

    def addition(self, tables: Iterable[Member]) -> str:
        return f"ALTER PUBLICATION {self._sql} ADD TABLE {_listed(tables)}"

    def _update(self, connection: PostgresConnection, publication: Publication, tables: Collection[Member]) -> None:
        """Take out the tables whose writes fail while they are published, and then add the new ones."""
        unsafe = [entry.name for entry in publication.entries.values() if entry.is_unsafe]
        removal = f"ALTER PUBLICATION {self._sql} DROP TABLE {', '.join(f'ONLY {name}' for name in unsafe)}"
        if unsafe and publication.is_owned:
            with transaction(connection, "READ WRITE"):
                connection.defer(removal)
            message = f"{', '.join(unsafe)} can no longer be published safely, and was taken out of {self.publication}."
            self.warnings.append(warning(Code.LOG_SETUP, message, "'headrace explain' says why.").outlined())
        elif unsafe:
            message = f"UPDATE and DELETE may fail on {', '.join(unsafe)}, as long as it is in {self.publication}."
            self.warnings.append(warning(Code.LOG_SETUP, message, f"Have an administrator run: {removal};").outlined())
        if publication.is_owned and (new := [t for t in tables if t.is_owned and not publication.covers(t)]):
            with transaction(connection, "READ WRITE"):
                connection.defer(self.addition(new))

    def _make_slot(self, slot: Slot) -> bool:
        """Make the slot after the publication: one that is older could not be decoded. Returns whether it could."""
        slot.drop()
        if not slot.create():
            message = (
                f"The slot {slot.name} could not be made in {SECONDS_TO_CREATE} seconds, as it waits for the open "
                f"transactions of {self.server}. The tables are compared, and the next run tries again."
            )
            hint = f"This waits for as long as it takes: {creation(slot.name)};"
            self.warnings.append(warning(Code.LOG_SETUP, message, hint).outlined())
            return False
        self._is_new |= bool(self.server.options.publication)
        return True

    def _announce(self, deed: str, slots: Sequence[str]) -> None:
        """Say what a slot costs the server. One that is taken up was made by a killed run, or by an administrator."""
        message = (
            f"{deed} {self.name} in {self.server}. The server now keeps its log on disk until a run has read it: "
            "if runs stop, the disk fills, unless max_slot_wal_keep_size limits that."
        )
        if earlier := [name for name in slots if name != self.name and _OWN_NAME.fullmatch(name)]:
            message += f" Headrace has other slots there too: {', '.join(earlier)}."
        self.warnings.append(warning(Code.LOG_SETUP, message, self._how_to_remove).outlined())


def _is_unclaimed(publication: Publication) -> bool:
    return (publication.comment or "").startswith(_UNCLAIMED)


def _listed(tables: Iterable[Member]) -> str:
    return ", ".join(dict.fromkeys(f"ONLY {table.name}" for table in tables))
