"""Trained models, kept by version, and the link to the one that is promoted."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Briefing

FORMAT_VERSION = 1
CARD = "harnessopt.json"
CURRENT = "current"
Role = Literal["editor", "worker"]


class Card(BaseModel):
    """What a version is. It lies beside the weights, so that a copied folder still has it."""

    version: int = FORMAT_VERSION
    role: Role
    method: str  # every step from the base model, as in sft+grpo
    base: str  # what this step started from
    training: str  # the id in the journal
    stage: str
    steps: int
    briefing: Briefing | None  # the prompts that it was trained to edit by, if any
    tasks: list[str]  # the fingerprints of all that it and its ancestors were trained on


def card_in(folder: Path) -> Card | None:
    if not os.path.isfile(path := folder / CARD):
        return None
    try:
        given: Any = json.loads(path.read_bytes())
        version = given.get("version") if isinstance(given, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{path}: version {version} needs a newer harnessopt")
        return Card.model_validate(given)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{path}:{line}: not the card that `harnessopt train` wrote") from None


def card_of(model: str, root: Path) -> Card | None:
    """The card of a model as `harness.yaml` names it. None unless `train` made the model."""
    return card_in(root / model.removeprefix("local/")) if model.startswith("local/") else None


def briefing_of(model: str, root: Path) -> Briefing | None:
    """The prompts that a model was trained to edit by. None unless it is a trained editor."""
    return card.briefing if (card := card_of(model, root)) else None


class ModelVersions:
    """One role's versions. A version is never changed or deleted once it is here."""

    def __init__(self, home: Path, role: Role, root: Path) -> None:
        self.role, self.folder, self._root = role, home / f"{role}s", root

    @property
    def names(self) -> list[str]:
        names = (path.name for path in self.folder.glob("v*"))
        return sorted((n for n in names if re.fullmatch(r"v\d+", n)), key=lambda n: int(n[1:]))

    @property
    def current(self) -> str | None:
        link = self.folder / CURRENT
        return os.readlink(link) if link.is_symlink() else None

    @property
    def promoted(self) -> str | None:
        """The current version's own name in `harness.yaml`, which no promotion moves."""
        if (name := self.current) and name not in self.names:
            undo = "harnessopt train rollback" + " --worker" * (self.role == "worker")
            raise InputError(f"{self.folder / name} is promoted, and was deleted; run `{undo}`")
        return name and self.model(name)

    def named(self, name: str | None) -> str:
        """The version that the user means: by default the newest."""
        versions = self.names
        if not versions:
            command = "sft" if self.role == "editor" else "worker"
            raise InputError(f"no {self.role} is trained yet; run `harnessopt train {command}`")
        name = (self.current or name) if name == CURRENT else name
        if name is not None and name not in versions:
            raise InputError(f"there is no {self.role} '{name}'; choose from {', '.join(versions)}")
        return name or versions[-1]

    def card(self, name: str) -> Card:
        if not (card := card_in(self.folder / name)):
            raise InputError(f"{self.folder / name / CARD}: not found")
        return card

    def model(self, name: str) -> str:
        """The version as `harness.yaml` would name it."""
        return f"local/{os.path.relpath(self.folder / name, self._root)}"

    def is_current(self, model: str) -> bool:
        """Whether this setting follows promotions."""
        path = self._root / model.removeprefix("local/")
        return path.name == CURRENT and path.parent.resolve() == self.folder.resolve()

    def add(self, weights: Path, card: Card, judged: Iterable[str] = ()) -> str:
        """Moves the folder here, whole or not at all.

        It takes no name that was `judged`, or it would inherit a deleted version's promotion.
        """
        (weights / CARD).write_text(card.model_dump_json(), "utf-8")
        name = f"v{max((int(one[1:]) for one in (*self.names, *judged)), default=0) + 1}"
        self.folder.mkdir(parents=True, exist_ok=True)
        weights.rename(self.folder / name)
        return name

    def point_to(self, name: str | None) -> None:
        link, staged = self.folder / CURRENT, self.folder / f"{CURRENT}.new"
        if name is None:
            link.unlink(missing_ok=True)
            return
        staged.unlink(missing_ok=True)
        staged.symlink_to(name)
        staged.replace(link)
