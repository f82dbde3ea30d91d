"""Value rules, hashes and masks, as SQL. A dataflow's transform and a source joint declare them alike."""

from collections.abc import Callable

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostics
from headrace.spec.documents import Entries
from headrace.spec.keys import RULE_KEYS, mappings
from headrace.spec.model import ColumnRule
from headrace.spec.rules.hashes import read_hash
from headrace.spec.rules.masks import read_mask
from headrace.spec.rules.values import order_of, read_value_rule
from headrace.sql.quoting import fold


@dataclass(frozen=True)
class Rules:
    """The rules of each kind, in the order in which they apply."""

    values: tuple[ColumnRule, ...]
    hashes: tuple[ColumnRule, ...]
    masks: tuple[ColumnRule, ...]

    @property
    def all(self) -> tuple[ColumnRule, ...]:
        return (*self.values, *self.hashes, *self.masks)


def read_rules(entries: Entries, *, skips_missing: bool) -> Rules:
    """Read the three keys. With `skips_missing`, a column that the rows lack is no error."""
    problems = Diagnostics()

    def read(items: list[Entries], reader: Callable[[Entries, bool], ColumnRule]) -> tuple[ColumnRule, ...]:
        rules = []
        for item in items:
            with problems.collect(item.place):
                rules.append(reader(item, skips_missing))
        return tuple(rules)

    values, hashes, masks = (entries_of(entries, key, problems) for key in RULE_KEYS)
    rules = Rules(read(sorted(values, key=order_of), read_value_rule), read(hashes, read_hash), read(masks, read_mask))
    masked: set[str] = set()
    for rule in rules.masks:
        if twice := [column for column in rule.columns if fold(column) in masked]:
            problems.error(Code.DUPLICATE_COLUMN, f"'{twice[0]}' has two masks.", "Keep one.", rule.place)
        masked.update(map(fold, rule.columns))
    problems.raise_errors()
    return rules


def entries_of(owner: Entries, key: str, problems: Diagnostics, short: str | None = None) -> list[Entries]:
    """Return the mappings of a list. One mapping stands for a list of it."""
    if isinstance(declared := owner.get(key), Entries):
        return [declared]
    return list(mappings(declared, f"An entry of '{key}'", problems, short))
