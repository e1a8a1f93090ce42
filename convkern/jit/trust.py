"""Whether another user could have written what lies at a path. Root counts as no other user."""

import os
import stat
from functools import cache
from pathlib import Path


def weak_link(folder: Path) -> Path | None:
    """The first step on the way to a folder, or the folder itself, that another user can change.

    The steps are checked from the root down, and each one that passes holds the next in place. So
    a path with no weak link cannot be swapped between this check and its use. Write
    permission counts for nothing below a folder that only its owner can enter.
    """
    folder, reachable = folder.absolute(), True
    folder.stat()  # It raises for a loop of links.
    for step in (*reversed(folder.parents), folder):
        if step.name == "..":  # It may lead out of a closed folder, as a link may.
            return weak_link(step.parent.parent / folder.relative_to(step))
        status = step.lstat()
        if not _is_ours(status):
            return step
        if stat.S_ISLNK(status.st_mode):
            return weak_link(step.parent / step.readlink() / folder.relative_to(step))
        holds_the_next = step != folder and status.st_mode & stat.S_ISVTX  # As /tmp does.
        if reachable and not holds_the_next and _others_may_write(step, status):
            return step
        reachable &= bool(status.st_mode & (stat.S_IXGRP | stat.S_IXOTH))
    return None


def is_trusted(file: Path) -> bool:
    """Whether it is a plain file that no other user can write, or put in its place."""
    if weak_link(file.parent):
        return False
    status = file.lstat()
    return stat.S_ISREG(status.st_mode) and _is_ours(status) and not _others_may_write(file, status)


def _is_ours(status: os.stat_result) -> bool:
    return os.name == "posix" and status.st_uid in (0, os.geteuid())


def _others_may_write(path: Path, status: os.stat_result) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    if not status.st_mode & stat.S_IWGRP:
        return False
    return not _is_private_group(status.st_gid, os.geteuid()) or _may_have_acl(path)


@cache
def _is_private_group(gid: int, uid: int) -> bool:
    """Systems with a umask of 002 give each user one. Containers put anyone in root's group."""
    import grp
    import pwd

    try:
        name, group = pwd.getpwuid(uid).pw_name, grp.getgrgid(gid)
    except KeyError:
        return False
    if gid == 0 or group.gr_name != name:
        return False
    members = {*group.gr_mem, *(user.pw_name for user in pwd.getpwall() if user.pw_gid == gid)}
    return members <= {name}


def _may_have_acl(path: Path) -> bool:
    """With an access control list, the group's bits stand for all the users that it names."""
    return not hasattr(os, "listxattr") or any("acl" in name for name in os.listxattr(path))
