"""`date_folder_partitions` of a connection, as the option of its sources and destinations."""

from dataclasses import replace
from typing import TypeVar

from headrace.date_folders import DATE_FOLDERS, FOLDER_DATE, DateFolders
from headrace.errors import Code, Diagnostics, located, warning
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.documents import Entries
from headrace.spec.model import SinkJoint, SourceJoint, Watermark
from headrace.state.transitions import Overlap

J = TypeVar("J", SourceJoint, SinkJoint)


def date_folders(name: str, connection: NamedConnection, own: Entries, remarks: Diagnostics) -> DateFolders | None:
    """Return the dated folders of a source or a destination, whose `own` pattern goes over its connection's."""
    stating = own if DATE_FOLDERS in own else connection.for_flows
    if not stating.get(DATE_FOLDERS):
        return None
    if connection.kind != "file":
        message = f"'{DATE_FOLDERS}' has no effect on '{name}': only files lie in dated folders."
        remarks.append(warning(Code.NO_EFFECT, message, "Remove it.", stating.where(DATE_FOLDERS)))
        return None
    with located(stating.where(DATE_FOLDERS)):
        return DateFolders(str(stating[DATE_FOLDERS]))


def folder_watermark(folders: DateFolders | None, source: Entries) -> Watermark | None:
    """Return the watermark of a dated source that names none: its folders' dates."""
    return Watermark((FOLDER_DATE,), Overlap(folders=folders), source.place) if folders else None


def in_folders(joint: J, folders: DateFolders | None) -> J:
    """Return the joint with the pattern among its options."""
    options = {**joint.table.options, DATE_FOLDERS: folders.pattern} if folders else joint.table.options
    return replace(joint, table=replace(joint.table, options=options))
