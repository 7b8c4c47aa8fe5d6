"""Whether other users can change a file or a folder. Windows' access lists are not read."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _is_own_group(user: int, group: int) -> bool:
    """Systems whose umask is 002 give each user a group with nobody else in it. Containers put anyone in root's."""
    if sys.platform == "win32" or group == 0:
        return False
    import grp
    import pwd

    try:
        account, members = pwd.getpwuid(user), grp.getgrgid(group)
    except KeyError:
        return False
    return account.pw_gid == group and {members.gr_name, *members.gr_mem} == {account.pw_name}


def _has_access_list(path: Path) -> bool:
    """If so, the group's bits are the most that any user on the list may do."""
    if sys.platform == "linux":
        with suppress(OSError):
            return "system.posix_acl_access" in os.listxattr(path)
    return False


def exposure(path: Path, status: os.stat_result, *, is_parent: bool = False) -> str | None:
    """In words, how someone other than this user and the administrator can change a file or a folder, if they can."""
    if sys.platform == "win32":
        return None
    # In a user namespace the administrator has another number, which is that of the root folder's owner.
    if status.st_uid not in (0, os.geteuid()) and status.st_uid != os.stat("/").st_uid:
        return f"{path} belongs to another user"
    if is_parent and status.st_mode & stat.S_ISVTX:  # as in /tmp, where only its owner can replace an entry
        return None
    if status.st_mode & stat.S_IWOTH:
        return f"anyone can write to {path}"
    if status.st_mode & stat.S_IWGRP and (not _is_own_group(os.geteuid(), status.st_gid) or _has_access_list(path)):
        return f"its group can write to {path}"
    return None


def folder_exposure(folder: Path) -> str | None:
    """The same for a resolved folder, which whoever can write to a parent could replace. It need not exist yet."""
    for path in (*reversed(folder.parents), folder):
        try:
            status = path.lstat()
        except OSError:
            return None
        if stat.S_ISLNK(status.st_mode):
            return f"{path} is a link that leads nowhere, or has just been made"
        if found := exposure(path, status, is_parent=path != folder):
            return found
    return None


def make_private_folder(folder: Path) -> None:
    """Make a folder and the parents that it lacks, for this user alone whatever the umask."""
    for path in (*reversed(folder.parents), folder):
        if not path.exists():
            path.mkdir(mode=0o700, exist_ok=True)
