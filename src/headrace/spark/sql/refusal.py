"""What is raised for SQL outside the translated subset."""


class Refused(Exception):
    """SQL is not translated. The message completes "Spark cannot run ... with DuckDB's meaning"."""

    def __init__(self, construct: str, lines_down: int = 0) -> None:
        super().__init__(construct)
        self.lines_down = lines_down
