"""Gives a new file the permissions of the one that it replaces or joins."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_ACL = "system.posix_acl_access"


def copy_access(model: Path, path: Path) -> None:
    """Copy the mode and the access control list; and the group and the owner, as far as this user may give them."""
    found = model.stat()
    if sys.platform == "linux":
        # A file system may have no such lists, and a file need have none.
        with suppress(OSError):
            os.removexattr(path, _ACL)
        with suppress(OSError):
            os.setxattr(path, _ACL, os.getxattr(model, _ACL))
    with suppress(OSError):
        os.chown(path, -1, found.st_gid)
    shutil.copymode(model, path)
    with suppress(OSError):
        os.chown(path, found.st_uid, -1)
