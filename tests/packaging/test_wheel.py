"""The built wheel, installed outside the checkout with no extras."""

import re
import subprocess
import sys
import venv
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def needed_by(package: Distribution) -> set[str]:
    """With no extras, and at any depth."""
    requirements = map(Requirement, package.requires or ())
    names = {found.name for found in requirements if not found.marker or found.marker.evaluate({"extra": ""})}
    return names.union(*(needed_by(distribution(name)) for name in names))


@pytest.fixture(scope="module")
def environment(tmp_path_factory) -> Path:
    """Has the wheel, and links to just those packages of this environment that the wheel requires."""
    home = tmp_path_factory.mktemp("installed")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(home), versions=["standard"])
    venv.create(home, symlinks=True)
    install = ["--python", home / "bin/python", "install", "--no-index", "--no-deps", "--no-compile", wheel]
    subprocess.run([sys.executable, "-m", "pip", "--isolated", *install], check=True, capture_output=True)
    [packages] = home.glob("lib/*/site-packages")
    for package in map(distribution, needed_by(installed(home))):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(package.locate_file(top))
    return home


def installed(environment: Path) -> Distribution:
    return Distribution.at(next(environment.glob("lib/*/site-packages/headrace-*.dist-info")))


def test_a_project_runs_with_no_extras_and_each_missing_one_is_named(environment, tmp_path):
    def headrace(*arguments: str) -> subprocess.CompletedProcess:
        command = [environment / "bin/headrace", *arguments]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True, timeout=120)

    assert headrace("init").returncode == 0
    done = headrace("run", "--html", "run.html")
    assert (done.returncode, done.stderr) == (0, "")
    assert "wrote revenue_by_region: 2 rows" in done.stdout and (tmp_path / "run.html").exists()

    with (tmp_path / "profiles.yaml").open("a") as profiles:
        profiles.writelines(f"    {kind}: {{type: {kind}}}\n" for kind in ("postgres", "mysql", "delta", "iceberg"))
        profiles.write("    api: {type: rest_api}\n")
        profiles.write(
            "    bucket: {type: filesystem, path: 's3://b', endpoint_url: 'http://127.0.0.1:9', region: r}\n"
        )
    for extension in ("avro", "xlsx"):
        (tmp_path / f"data/t.{extension}").write_text("never opened")
        (tmp_path / f"sources/{extension}.yaml").write_text(f"catalog: lake\ntable: t.{extension}")
    (tmp_path / "sinks/far.yaml").write_text("catalog: bucket\ntable: t\nupstream: revenue")
    done = headrace("run", "--engine", "spark")
    named = set(re.findall(r"pip install '\S*\[(\S+)\]'", done.stderr))
    offered = set(installed(environment).metadata.get_all("Provides-Extra"))
    assert (done.returncode, named) == (2, offered - {"all", "demo", "dev"}), done.stderr
