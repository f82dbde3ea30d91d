from contextlib import ExitStack

import pytest

from tests.logs.postgres.logged import Logged
from tests.mirrors.targets import open_target


@pytest.fixture
def logged(project, log_database):
    """Makes a mirror with `changes: log` into a kind of sink."""
    with ExitStack() as stack:

        def make(sink: str = "sqlite") -> Logged:
            connection = stack.enter_context(log_database.connect(autocommit=True))
            connection.prepare_threshold = None
            return Logged(project, "postgres", log_database, connection, open_target(sink, project.root, log_database))

        yield make


@pytest.fixture
def mirror(logged) -> Logged:
    return logged()


@pytest.fixture
def loaded(mirror) -> Logged:
    """A mirror of the usual table, after its first run."""
    mirror.create()
    mirror.run()
    return mirror
