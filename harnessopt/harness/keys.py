"""Keeping a key that the user has not committed out of the baseline that we commit for them."""

from harnessopt.core.errors import InputError
from harnessopt.core.secrets import new_keys
from harnessopt.harness.repository import Repository


def require_no_new_key(repository: Repository, parent: str | None) -> None:
    """Raise if a file in the work tree has gained a key since `parent`.

    Call it before git is given the files, or their blobs would be stored already.
    """
    files = repository.working_harness().on_disk
    if not (suspects := [path for path, file in files.items() if new_keys(file.data, b"")]):
        return
    committed = repository.harness(parent).on_disk
    for path in suspects:
        data, before = files[path].data, committed[path].data if path in committed else b""
        # A private key spans lines, whose ends git may have converted.
        for key in new_keys(data, before + before.replace(b"\n", b"\r\n")):
            line = data.count(b"\n", 0, data.index(key)) + 1
            raise InputError(
                f"{repository.root / path}:{line}: this looks like a key, and the file would be "
                "committed as the baseline. Move the key to .env; if it is no secret, commit the "
                "file yourself."
            )
