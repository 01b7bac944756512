"""Reading a proposer's copy of the components back as an edit."""

import os
import stat
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.nouns import Edit
from harnessopt.harness.parts.splice import outside_parts
from harnessopt.harness.snapshot import MAX_BYTES, File, Harness

MAX_NEW_FILES = 1000


def changes_in(harness: Harness, folder: Path) -> Edit:
    """The edit made to a folder since `harness.write_to`. No link or special file is opened."""
    try:
        found, defects = _read(harness, folder)
    except InputError as error:
        return Edit({}, "", defect=str(error))
    defects += _put_links_back(harness, found)
    for host, file in harness.hosts.items():
        if found.get(host) != file and not _only_parts_differ(harness, host, found.get(host)):
            defects.append(f"{host} is changed outside the components that are part of it")
            found[host] = file
    now = Harness.of(found, harness.layout)
    changed = now.changed_from(harness)
    files = {path: now.files[path].data if path in now.files else None for path in changed}
    modes = {path: now.files[path].executable for path in changed if path in now.files}
    return Edit(files, "", executable=modes, defect=next(iter(defects), ""))


def _read(harness: Harness, copy: Path) -> tuple[dict[str, File], list[str]]:
    found: dict[str, File] = {}
    size, defects = 0, []
    for folder, folders, names in os.walk(copy):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(folder, name) for name in names + folders):
            name, status = path.relative_to(copy).as_posix(), path.lstat()
            if stat.S_ISREG(status.st_mode):
                size += status.st_size
                if size > MAX_BYTES or len(found) > len(harness.files) + MAX_NEW_FILES:
                    limits = f"{MAX_BYTES // MEGABYTE} MB or {MAX_NEW_FILES} new files"
                    raise InputError(f"it passes the size limit of {limits}")
                found[name] = File(path.read_bytes(), bool(status.st_mode & 0o100))
            elif stat.S_ISLNK(status.st_mode) and os.readlink(path) == harness.links.get(name):
                found[name] = harness.files[name]
            elif not stat.S_ISDIR(status.st_mode):
                defects += [
                    f"{name} is a link or special file, which could lead outside the harness"
                ]
    return found, defects


def _put_links_back(harness: Harness, found: dict[str, File]) -> list[str]:
    """Restore the links that became files, and return what cannot be mended.

    `sed -i` and many editors replace a link with a file. Its text is meant for the target.
    """
    defects = []
    for link in harness.links:
        new, found[link] = found.get(link), harness.files[link]
        if new == found[link]:
            continue
        target = harness.targets.get(link, "")
        old, there = harness.files.get(target), found.get(target)
        if not (new and old and there):
            defects.append(f"{link} is a link, which an edit must leave in place")
        elif there.data == old.data:
            found[target] = File(new.data, there.executable)
        elif new.data not in (old.data, there.data):
            defects.append(f"{link} is a link to {target}, but each was given a different text")
    return defects


def _only_parts_differ(harness: Harness, host: str, new: File | None) -> bool:
    old = harness.hosts[host]
    keys = [key for path, key in harness.layout.parts.values() if path == host]
    if not new or new.executable != old.executable:
        return False
    try:
        return outside_parts(old.data, host, keys) == outside_parts(new.data, host, keys)
    except InputError:
        return False
