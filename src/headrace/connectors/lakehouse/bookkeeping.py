"""Where in a table's folder Headrace keeps checkpoints and claims, and what they are called."""

import secrets

NO_STATE = ""


class BookkeepingNames:
    """Names the checkpoint files in a folder that belongs to one table, and takes any file."""

    folder = "_headrace"
    claims = f"{folder}/claims"
    separator = "."
    """Stands between the two parts of a file's name."""

    def new_state(self, current: str) -> str:
        """The name of the checkpoint that follows `current`. Random, so that racing runs never write the same files."""
        return str(1 + secrets.randbits(62))

    def state_file(self, state: str, kind: str) -> str:
        return f"{self.folder}/{state}{self.separator}{kind}"

    def is_own(self, state: str, current: str) -> bool:
        """Whether the checkpoint `state` was written for the table whose checkpoint is `current`."""
        return state.isdecimal()
