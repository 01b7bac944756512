"""What the `suite` commands print."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.nouns import as_text
from harnessopt.core.text import one_line
from harnessopt.views.wording import command, count, dollars, line

_FEW_TASKS = 40
_DRAFTS_SHOWN = 5


def from_git(result: dict[str, Any], directory: Path) -> Iterator[Text]:
    made = f"Built {count(len(result['added']), 'task')} from {count(result['commits'], 'commit')}."
    yield line((made, "bold"))
    reasons = Counter(re.split(r": |; ", commit["reason"])[0] for commit in result["dropped"])
    for reason, times in reasons.most_common():
        yield line(f"  {times:,} dropped: {reason}")
    if result["stopped"] != "exhausted":
        why = "Interrupted" if result["stopped"] == "interrupted" else "Stopped at --limit"
        yield line(f"{why}. The same command goes on to older commits.")
    if not result["tasks"]:
        yield line("Nothing was written. If the tests need more, see `sandbox` and `setup`.")
        return
    few = "; so few can show only a large gain" if result["tasks"] < _FEW_TASKS else ""
    yield line(f"{result['path']} holds {count(result['tasks'], 'task')}{few}.")
    if lines := result["add_to_settings"]:
        missing = not (directory / "harness.yaml").exists()
        first = f"Run `{command('init', directory)}`, and add" if missing else "Add"
        yield line(f"{first} it to harness.yaml:\n{lines}")
    yield line("Read the tasks' text, then: ", (command("eval", directory), "bold"))


def draft(result: dict[str, Any], directory: Path) -> Iterator[Text]:
    added, rows = result["added"], count(result["sources"], "train row")
    spent = f" Spent {dollars(result['cost'])}, {count(result['calls'], 'call')}."
    yield line((f"Drafted {count(len(added), 'case')} from {rows}.", "bold"), spent)
    for case in added[:_DRAFTS_SHOWN]:
        given, target = (one_line(as_text(case[key]), 70) for key in ("input", "target"))
        yield line(f"  {given}", (f" -> {target}", "dim"))
    for reason, times in result["dropped"].items():
        yield line(f"  {times:,} dropped: {reason}")
    if result["stopped"] != "done":
        why = "Interrupted" if result["stopped"] == "interrupted" else "Stopped at the cap"
        yield line(f"{why}. The same command goes on from here.")
    if not result["drafts"]:
        yield line("Nothing was written. A stronger proposer_model writes better cases.")
        return
    held = count(result["drafts"], "model-written case")
    yield line(f"{result['path']} holds {held}. Read them, and mend or delete any that is wrong.")
    yield line("They join the train tasks of the next ", (command("run", directory), "bold"))


def safety(result: dict[str, Any], directory: Path) -> Iterator[Text]:
    yield line(f"Wrote {count(result['tasks'], 'critical task')} to {result['path']}.")
    if lines := result["add_to_settings"]:
        yield line(f"Add it to harness.yaml:\n{lines}")
    yield line("An edit that breaks one is vetoed. They are generic, so add cases of your own.")
