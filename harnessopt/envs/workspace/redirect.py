"""Runs as `sitecustomize` in a commit's workspace, under the project's Python, however old.

It makes the workspace the installed project, wherever an editable install points.
"""

import os
import sys


def redirect(project: str, workspace: str) -> None:
    def moved(path: str) -> str:
        real = os.path.realpath(path) + os.sep
        ours = real.startswith(project + os.sep) and "site-packages" not in real
        staying = (sys.prefix, sys.base_prefix, workspace)  # each may lie inside the project
        if not ours or real.startswith(tuple(os.path.realpath(p) + os.sep for p in staying)):
            return path
        return os.path.normpath(workspace + real[len(project) :])

    listed = sys.path[:]  # which lacks what a .pth file names, where the sandbox hides that
    for folder in (path for path in sys.path if path.endswith("-packages") and os.path.isdir(path)):
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".pth")):
            with open(os.path.join(folder, name), "rb") as file:
                listed += [os.fsdecode(line.rstrip()) for line in file if line.startswith(b"/")]
    own = [moved(path) for path in listed if moved(path) != path]
    if not os.path.exists(os.path.join(workspace, "src", "__init__.py")):
        own.append(os.path.join(workspace, "src"))
    others = [path for path in sys.path if moved(path) == path]
    first = next((n for n, path in enumerate(others) if path.endswith("-packages")), len(others))
    sys.path[:] = [*others[:first], *own, workspace, *others[first:]]

    for finder in sys.meta_path:  # the import hooks of setuptools, and of hatchling and pdm
        module = sys.modules.get(getattr(finder, "__module__", ""))
        for table in (getattr(module, "MAPPING", {}), getattr(finder, "_redirections", {})):
            table.update({name: moved(path) for name, path in table.items()})
        for paths in getattr(module, "NAMESPACES", {}).values():
            paths[:] = map(moved, paths)
