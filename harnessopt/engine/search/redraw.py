"""A second, independent try of a harness on a task, to tell an edit's effect from luck.

At temperature 0 a plain repeat gives the same reply, though any change of the prompt flips some
borderline tasks. So the second try is on a copy whose prompt has one more space.
"""

from harnessopt.core.nouns import Edit
from harnessopt.evaluate.evaluator import Arm
from harnessopt.harness.content import split_frontmatter
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.briefing import text_of


def redrawn(harness: Harness) -> Arm:
    for component in ("system_prompt", "guardrails", "memory"):
        for path in harness.paths(component):
            if path.endswith((".md", ".txt")) and (text := _spaced(harness, path)):
                return Arm(harness.edited(Edit({path: harness.encode(path, text)}, "")))
    return Arm(harness, "again")


def _spaced(harness: Harness, path: str) -> str | None:
    """With a space before the last line break, since one at the very end would be stripped."""
    text = text_of(harness, path)
    head, _, last = text.rpartition("\n")
    if "\n" not in split_frontmatter(text)[1].strip() or head.endswith("\\"):
        return None
    return harness.text(path).replace(text, f"{head} \n{last}")
