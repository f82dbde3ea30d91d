"""Headrace on projects of many joints, compiled and not run."""

from benchmarks.contenders.headrace import origin
from benchmarks.task import RESULT, Command, Place, Task
from tests.support.projects import HEADRACE, ProjectFiles


def chain(length: int) -> dict[str, str]:
    return {f"d{n}": f"SELECT k, x FROM d{n - 1} WHERE k <> {n}" for n in range(1, length + 1)}


def diamonds(count: int) -> dict[str, str]:
    joints = {}
    for n in range(1, count + 1):
        joints[f"l{n}"] = f"SELECT k, x FROM d{n - 1} WHERE k <> {n}"
        joints[f"r{n}"] = f"SELECT k, x FROM d{n - 1} WHERE x <> '{n}'"
        joints[f"d{n}"] = f"FROM l{n} UNION FROM r{n}"
    return joints


def prepare(task: Task, place: Place, joints: dict[str, str], command: str) -> Command:
    project = ProjectFiles(place.folder, origin=origin(task, place))
    project.source("d0", "origin", task.table, columns=[{"k": "r_regionkey"}, {"x": "r_name"}])
    for name, sql in joints.items():
        project.joint(name, sql)
    project.sink(RESULT, list(joints)[-1])
    return Command([HEADRACE, command, "--json"])
