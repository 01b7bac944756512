"""Which file belongs to which component."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from harnessopt.core.config import CONFIG_NAME, Config
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import COMPONENTS

NATIVE_PATHS = {
    "system_prompt": ["system.md"],
    "guardrails": ["guardrails.md"],
    "memory": ["memory/"],
    "tool_guidance": ["tools.md"],
    "skills": ["skills/"],
    "subagents": ["subagents/"],
    "scripts": ["scripts/"],
    "plugins": ["plugins/"],
}
STAGING_NAME = ".harnessopt-new"  # a file on its way into place
_NEVER = {
    ".git",
    ".gitignore",
    ".gitattributes",
    ".gitmodules",
    ".env",
    ".ds_store",
    "__pycache__",
    STAGING_NAME,
}

_EDITOR_FILE = re.compile(r"\..*\.sw[a-p]|.*~|\.#.*|#.*#")


@dataclass(frozen=True)
class Layout:
    """Paths are relative to the harness, with forward slashes. A folder covers all below it."""

    paths: Mapping[str, list[str]]
    protected: frozenset[str] = frozenset()  # suites and scorers, wherever they lie

    @classmethod
    def of(cls, config: Config, root: Path, protected: list[Path]) -> "Layout":
        paths = NATIVE_PATHS if config.components is None else config.components
        for path in (path for listed in paths.values() for path in listed):
            if not _is_inside(posixpath.normpath(path)) or "*" in path:
                raise InputError(
                    f"{root / CONFIG_NAME}: components: '{path}' must name a file or folder "
                    "inside the harness, without wildcards"
                )
        return cls(
            {name: [_normal(path, root) for path in listed] for name, listed in paths.items()},
            frozenset([CONFIG_NAME, *(os.path.relpath(path, root) for path in protected)]),
        )

    @property
    def roots(self) -> list[str]:
        return [path.rstrip("/") for listed in self.paths.values() for path in listed]

    def component_of(self, path: str) -> str | None:
        if not _is_inside(path) or path in self.protected:
            return None
        if _EDITOR_FILE.fullmatch(posixpath.basename(path)):
            return None
        owners = [
            (len(root), name)
            for name, listed in self.paths.items()
            for root in listed
            if path == root.rstrip("/")
            or (path.startswith(f"{root.rstrip('/')}/") and not _is_document(root))
        ]
        return max(owners)[1] if owners else None

    def components_of(self, paths: list[str]) -> list[str]:
        touched = set(map(self.component_of, paths))
        return [name for name in COMPONENTS if name in touched]

    def file_for(self, component: str, name: str) -> str | None:
        """Where a proposer should write: `name` in the component's folder, or else its file."""
        listed = self.paths.get(component, [])
        folders = [posixpath.join(root, name) for root in listed if not _is_document(root)]
        files = [root for root in listed if name.endswith(".md") or root.endswith(name)]
        return next(iter(folders + files), None)


def _normal(path: str, root: Path) -> str:
    """A folder keeps a final slash, since its name may look like a file's."""
    return posixpath.normpath(path) + "/" * (path.endswith("/") or (root / path).is_dir())


def _is_document(root: str) -> bool:
    return not root.endswith("/") and bool(PurePosixPath(root).suffix)


def _is_inside(path: str) -> bool:
    parts = path.split("/")
    odd = any(
        part in ("", ".", "..") or part.lower() in _NEVER or len(part) > 200 for part in parts
    )
    return not odd and not any(character < " " or character == "\\" for character in path)
