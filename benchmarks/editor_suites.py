"""The small harnesses that editor.py trains on, promotes on and reports on.

DATA holds clinc150/, snips/, banking77/ and bbh/. BIG-Bench Hard asks not to be trained on, so it
appears only where nothing is.
"""

import json
import random
from dataclasses import replace

from intents import write_jsonl

from harnessopt.core.config import SuiteConfig
from harnessopt.engine.setup.init import init
from harnessopt.suites.tasks import read_tasks

WORKER = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
# Tasks made from CLINC150's messages, whose answers are not its labels.
_DERIVED = {
    "first": ("Reply with the message's first word.", lambda words: words[0]),
    "last": ("Reply with the message's last word.", lambda words: words[-1]),
    "upper": ("Write the first word in capitals.", lambda words: words[0].upper()),
    "two": ("Repeat the first two words.", lambda words: " ".join(words[:2])),
    "count": ("Count the words.", lambda words: str(len(words))),
    "initial": ("Give the first letter.", lambda words: words[0][0]),
}
TRAINED = [
    f"clinc-{domain}-{draw}"
    for draw in range(3)
    for domain in ("banking", "travel", "home", "work", "utility", "small_talk")
] + ["support-router", "order-extractor", *(f"words-{name}" for name in _DERIVED)]
PROMOTION = ["clinc-kitchen_and_dining-0", "clinc-auto_and_commute-1"]
REPORTED = ["snips", "banking77", "bbh-boolean_expressions", "bbh-object_counting"]
_SIZES = {"train": 120, "validation": 40, "test": 10}
_LABELS = 5
_PROMPTS = (
    "Classify the message. The labels are: {}.",
    "You route requests. Name the intent, one of: {}.",
    "Say what the user wants. Choose from {}. Reply with one label.",
)


def _read(path, **columns):
    return [row[0] for row in read_tasks(path, SuiteConfig(path=path.name, **columns), 0)]


def _pool(data, name):
    """Its tasks, and its system prompt."""
    source, _, part = name.partition("-")
    if source == "bbh":
        return _read(data / "bbh" / f"{part}.jsonl"), "Answer the question."
    if source == "words":
        (prompt, answer), tasks = _DERIVED[part], _read(data / "clinc150/val.jsonl")
        return [replace(one, target=answer(one.text.split())) for one in tasks], prompt
    columns = {"input": "text", "target": "category"} if source == "banking77" else {}
    file = {"clinc": "clinc150/train.jsonl", "snips": "snips/train.jsonl"}
    tasks = _read(data / file.get(source, "banking77/train.csv"), **columns)
    labels, draw = sorted({task.target for task in tasks}), 0
    if source == "clinc":
        domain, draw = part.split("-")[0], int(part.split("-")[1])
        labels = json.loads((data / "clinc150/domains.json").read_bytes())[domain][draw::3]
    labels = sorted(random.Random(0).sample(labels, _LABELS))
    return [one for one in tasks if one.target in labels], _PROMPTS[draw].format(", ".join(labels))


def make(folder, data, name):
    settings = {"model": {"name": WORKER, "max_tokens": 10}, "suites": ["tasks.jsonl"]}
    if name in ("support-router", "order-extractor"):
        init(folder, name)
        text = (folder / "harness.yaml").read_text("utf-8").replace("360M", "135M")
        (folder / "harness.yaml").write_text(f"{text}lessons: off\n", "utf-8")
        return
    tasks, prompt = _pool(data, name)
    splits = [split for split, size in _SIZES.items() for _ in range(size)]
    drawn = zip(random.Random(0).sample(tasks, len(splits)), splits, strict=True)
    rows = ({"input": task.input, "target": task.target, "split": s} for task, s in drawn)
    write_jsonl(folder / "tasks.jsonl", rows)
    (folder / "system.md").write_text(f"{prompt}\n", "utf-8")
    (folder / "harness.yaml").write_text(json.dumps(settings | {"lessons": "off"}), "utf-8")
