"""Which rows of a key a dataflow keeps: that follows from its transform, its watermarks and its destination."""

from collections.abc import Iterator, Sequence

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, warning
from headrace.spec.dataflows.steps import TransformStep, latest_rows
from headrace.spec.dataflows.transforms import Transforms
from headrace.spec.documents import Entries, listed
from headrace.spec.model import Columns


@dataclass(frozen=True)
class Deduplication:
    """The choice among the rows of a key. `destination` has valid keys."""

    transforms: Transforms
    watermarks: tuple[str, ...]
    destination: Entries

    @property
    def _load_type(self) -> str:
        return str(self.destination.get("load_type", "append"))

    @property
    def _merge_keys(self) -> tuple[str, ...]:
        return listed(self.destination.get("merge_keys"))

    @property
    def _own_keys(self) -> tuple[str, ...]:
        return listed(self.transforms.keys.deduplicate_columns)

    @property
    def _latest(self) -> tuple[str, ...]:
        return listed(self.transforms.keys.latest_data_columns)

    @property
    def _is_asked_for(self) -> bool:
        by_rank = self.transforms.settings.deduplicate_by_rank and self._merge_keys and self.watermarks
        return bool(self._own_keys or self._latest or by_rank)

    @property
    def _is_implied(self) -> bool:
        """Whether `merge_keys` and watermarks alone need a step. A merge chooses by the watermarks that reach it."""
        transforms = self.transforms
        if not (self._merge_keys and self.watermarks):
            return False
        if self._load_type == "merge_overwrite":
            return True
        if self._load_type not in ("merge_upsert", "scd2") or any(map(self._is_computed, self.watermarks)):
            return False
        is_effective = "scd2_effective_column" in (self.destination.get("configure") or ())
        return not (is_effective or all(map(transforms.passes_on, self.watermarks)))

    def _is_computed(self, column: str) -> bool:
        return self.transforms.is_among(column, self.transforms.computed)

    @property
    def order(self) -> tuple[str, ...]:
        """The columns that tell which row is the latest. Empty if no step asks."""
        return (self._latest or self.watermarks) if self._is_asked_for or self._is_implied else ()

    def steps(self) -> tuple[TransformStep | None, TransformStep | None]:
        """Return the step that comes before the added columns, and the one that comes just before the masks."""
        where = self.transforms.entries.where
        if not (self._is_asked_for or self._is_implied):
            return None, None
        if not (keys := self._own_keys or tuple(map(self.transforms.first_name, self._merge_keys))):
            message = "'latest_data_columns' needs a key to choose among the rows of."
            raise ProjectError(Code.BAD_SETTING, message, "Add 'deduplicate_columns'.", where("latest_data_columns"))
        replaces_groups = self._load_type == "merge_overwrite" and not self._own_keys
        is_late = not (self._is_asked_for or replaces_groups)
        keeps_ties = self.transforms.settings.deduplicate_by_rank or replaces_groups or is_late
        place = where("deduplicate_columns") if self._own_keys else self.destination.where("merge_keys")

        def clauses(columns: Columns, _: Diagnostics) -> tuple[str, str]:
            lacking = [key for key in keys if not self.transforms.is_among(key, columns)]
            if not self._is_asked_for and any(map(self._is_computed, lacking)):
                return "*", ""  # A key that is added later, such as a year, names a whole partition.
            found = [self.transforms.find(key, columns, place) for key in keys]
            order = [self.transforms.find(name, columns, where("latest_data_columns")) for name in self.order]
            return latest_rows(found, order, keeps_ties=keeps_ties)

        step = TransformStep(place, clauses, latest_rows(keys, self.order, keeps_ties=keeps_ties))
        return (None, step) if is_late else (step, None)

    def warnings(self, name: str, written_by: Sequence[str]) -> Iterator[Diagnostic]:
        """Warn of the keys that choose no row. `written_by` are the keys of the destination's write."""
        if self.transforms.settings.deduplicate_by_rank and not self.order:
            message = f"'deduplicate_by_rank' has no effect on '{name}': it needs a key, and an order."
            hint = "Add 'deduplicate_columns' and 'latest_data_columns', or remove it."
            yield warning(Code.NO_EFFECT, message, hint, self.transforms.entries.where("configure"))
        if not self._merge_keys or written_by or (self.order and not self._own_keys):
            return
        message = f"'merge_keys' has no effect on '{name}': its load type is {self._load_type}, so no row is merged."
        hint = "Set load_type: mirror or merge_upsert, or remove 'merge_keys'."
        if self.watermarks and not self._own_keys:
            message += " Every row is written, where DataCoolie keeps only the latest of each key."
            keys = ", ".join(self._merge_keys)
            hint = f"For DataCoolie's rows, give the transform deduplicate_columns: [{keys}]. {hint}"
        code = Code.NO_EFFECT if "load_type" in self.destination else Code.BAD_SETTING
        yield warning(code, message, hint, self.destination.where("merge_keys"))
