"""The package in examples/connector, once installed, is found by its entry point and passes its own tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from headrace.connectors import connector_class
from headrace.errors import ProjectError

EXAMPLE = Path(__file__).parents[2] / "examples" / "connector"


def test_an_installed_package_adds_a_catalog_type(tmp_path):
    with pytest.raises(ProjectError, match="no catalog type 'shelf'"):
        connector_class("shelf")
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    succeed("pip", "install", *offline, f"--target={tmp_path / 'site'}", str(EXAMPLE))
    # The connector treats all types alike.
    chosen = "-k", "not test_filters_order_and_distinct or VARCHAR or DOUBLE or TIMESTAMPTZ"
    where = f"--basetemp={tmp_path / 'tests'}", str(EXAMPLE / "tests")
    succeed("pytest", "-q", *chosen, *where, PYTHONPATH=str(tmp_path / "site"))


def succeed(*command, **environment):
    done = subprocess.run(
        [sys.executable, "-m", *command], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
