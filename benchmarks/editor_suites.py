"""The small harnesses that editor.py teaches on and reports on.

DATA holds clinc150/, snips/, banking77/ and bbh/. BIG-Bench Hard asks not to be trained on, so it
appears only where nothing is. The `rule` suites are generated: each applies a rule to a message.
"""

import json
import random
from dataclasses import replace
from functools import cache
from itertools import product

from intents import write_jsonl

from harnessopt.core.config import SuiteConfig
from harnessopt.suites.tasks import read_tasks

WORKER = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
# Short edits, so that a small editor can write their like.
_GUIDANCE = "Keep an edit under 900 characters. A plugin needs no approval, and may be tried first."
_PARTS = {
    "first word": lambda words: words[0],
    "second word": lambda words: words[1],
    "third word": lambda words: words[2],
    "last word": lambda words: words[-1],
    "longest word": lambda words: max(words, key=len),
    "shortest word": lambda words: min(words, key=len),
    "first two words": lambda words: " ".join(words[:2]),
    "last three words": lambda words: " ".join(words[-3:]),
}
_CHANGES = {
    "Reply with the message's {}.": str,
    "Write the {} of the message backwards.": lambda text: text[::-1],
    "Count the characters in the {}.": lambda text: str(len(text)),
    "Give the first letter of the {}.": lambda text: text[0],
    "What are the last two letters of the text's {}?": lambda text: text[-2:],
    "Take the {}, and drop the first letter.": lambda text: text[1:],
    "Repeat the {} twice, with a space between.": lambda text: f"{text} {text}",
}
_TAUGHT_RULES = [
    (asks.format(part), lambda words, part=part, asks=asks: _CHANGES[asks](_PARTS[part](words)))
    for part, asks in product(_PARTS, _CHANGES)
]
# Each has a part or a change that no taught rule has.
_NEW_RULES = [
    ("Reply with the message's fourth word.", lambda words: words[3]),
    ("Count the words in the message.", lambda words: str(len(words))),
    ("Give the first three letters of the longest word.", lambda words: max(words, key=len)[:3]),
    ("Write the last two words of the message backwards.", lambda w: " ".join(w[-2:])[::-1]),
    ("Join the first three words with hyphens.", lambda words: "-".join(words[:3])),
    ("Which word of the message comes first in the alphabet?", min),
]
_PROMPTS = (
    "Classify the message. The labels are: {}.",
    "You route requests. Name the intent, one of: {}.",
    "Say what the user wants. Choose from {}. Reply with one label.",
    "Tag each customer query as one of {}.",
)
TAUGHT = [f"rule-{n}" for n in range(len(_TAUGHT_RULES))]
# On intents the investigator writes tables of keywords, which a small editor cannot imitate.
MINED = [f"clinc-{n}" for n in range(20)]
UNSEEN = {
    "intents": [f"{source}-{n}" for source in ("snips", "banking77") for n in range(3)],
    "rules": [f"newrule-{n}" for n in range(len(_NEW_RULES))],
    "bbh": ["bbh-boolean_expressions", "bbh-object_counting", "bbh-word_sorting"],
}
_TAUGHT_SIZES = {"train": 40, "validation": 20, "test": 4}
_UNSEEN_SIZES = {"train": 100, "validation": 4, "test": 4}  # a small search reads only train
_CLINC_FILES = {"train": "train", "validation": "val", "test": "test"}


@cache
def _read(path, **columns):
    return [row[0] for row in read_tasks(path, SuiteConfig(path=path.name, **columns), 0)]


def _labelled(tasks, draw):
    chance = random.Random(draw)
    labels = chance.sample(sorted({task.target for task in tasks}), chance.randint(4, 5))
    prompt = _PROMPTS[draw % len(_PROMPTS)].format(", ".join(labels))
    return [one for one in tasks if one.target in labels], prompt


def _ruled(tasks, rule):
    (prompt, answer), plain = rule, {one.text.strip().lower(): one for one in tasks}
    return [
        replace(task, input=text, target=answer(words))
        for text, task in plain.items()
        if len(words := text.split()) > 3 and all(len(w) > 1 and w.isalpha() for w in words)
    ], prompt


def _pool(data, name, split):
    """The tasks that a split is drawn from, and the system prompt."""
    source, _, part = name.partition("-")
    if source == "bbh":
        return _read(data / "bbh" / f"{part}.jsonl"), "Answer the question."
    if source == "banking77":
        tasks = _read(data / "banking77/train.csv", input="text", target="category")
    elif source in ("snips", "newrule"):
        tasks = _read(data / "snips/train.jsonl")
    else:  # by CLINC150's own splits, so that no suite trains on what another holds out
        tasks = _read(data / f"clinc150/{_CLINC_FILES[split]}.jsonl")
    rules = {"rule": _TAUGHT_RULES, "newrule": _NEW_RULES}.get(source)
    return _ruled(tasks, rules[int(part)]) if rules else _labelled(tasks, int(part))


def make(folder, data, name, **more):
    rows = {}
    for split, size in (_TAUGHT_SIZES if name in TAUGHT + MINED else _UNSEEN_SIZES).items():
        tasks, prompt = _pool(data, name, split)
        drawn = random.Random(name).sample([one for one in tasks if one.text not in rows], size)
        rows |= {t.text: {"input": t.input, "target": t.target, "split": split} for t in drawn}
    write_jsonl(folder / "tasks.jsonl", rows.values())
    (folder / "system.md").write_text(f"{prompt}\n", "utf-8")
    settings = {
        "model": {"name": WORKER, "max_tokens": 48 if "sorting" in name else 12},
        "suites": [{"path": "tasks.jsonl", "scorer": "exact"}],
        "guidance": _GUIDANCE,
        "auto_approve": ["plugins", "user_text"],
        "lessons": "off",
    }
    (folder / "harness.yaml").write_text(json.dumps(settings | more), "utf-8")
