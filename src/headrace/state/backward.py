"""The look-back that a dataflow's `backward` keys give: by the calendar, from the mark or from today."""

from datetime import UTC, datetime

from headrace.classes import dataclass
from headrace.state.marks import Mark, Span


@dataclass(frozen=True)
class Backward:
    """A look-back on times. It leaves a mark of any other kind as it is."""

    nanoseconds: int = 0
    months: int = 0
    closing_day: int | None = None
    """The last day of a month on which the month before is still open."""

    def start(self, mark: Mark, now: datetime) -> Mark:
        """Return where a run starts. That is never past the mark, as the rows in between would be lost."""
        if not mark.is_time:
            return mark
        if self.closing_day is None:
            # In this order: a day and a month before 31 March is the last of February.
            return mark.moved(Span("", nanoseconds=self.nanoseconds), -1).moved(Span("", months=self.months), -1)
        today = now.astimezone(UTC)
        year, month = divmod(today.year * 12 + today.month - 1 - self.months - (today.day <= self.closing_day), 12)
        return min(mark.at(datetime(max(year, 1), month + 1, 1)), mark)
