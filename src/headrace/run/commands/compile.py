"""The `compile` command: check a project, and tell the columns of each joint."""

from headrace.errors import Diagnostics
from headrace.run.compiling import compile_project, with_unknown_types
from headrace.run.job_graph import find_chains
from headrace.run.results import Compilation, JointSummary
from headrace.run.session import Session
from headrace.spec.model import CheckJoint


def compile_all(session: Session) -> Compilation:
    find_chains(session, session.targets.sinks(()), cycles := Diagnostics())
    project = compile_project(session, session.pipeline.joints, sample=True)
    joints = {
        name: JointSummary(joint.joint.type, joint.sql, joint.upstream, joint.columns or ())
        for name, joint in project.joints.items()
        if not isinstance(joint.joint, CheckJoint)
    }
    return Compilation(diagnostics=(*cycles, *with_unknown_types(session, project)), joints=joints)
