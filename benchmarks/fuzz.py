"""Fuzz one of the parsers in tests/fuzzing with atheris, which is installed by hand.

A crash does not end the run. Each place that crashed is listed once, with a file that repeats it.
"""

import argparse
import importlib
import json
import os
import random
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.fuzzing import TARGETS, split

ODD = [None, True, 0, -1, 1.5, 10**400, float("nan"), float("inf"), "", " ", "x", "\ud83d", "\0"]
ODD += ["../a", "{{", "9" * 5000, [], [None], [[]], ["x"], [{}], {}, {"x": 1}, {"": None}]
LONGEST, HANG_SECONDS = 16_384, 30


def places(holder):
    for key in range(len(holder)) if isinstance(holder, list) else list(holder):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


def restructured(content, chance):
    """With one JSON value changed. Changed bytes seldom get past a JSON parser."""
    try:
        records = [json.loads(content)]
    except ValueError:
        records = [json.loads(line) for line in content.splitlines()]
    holder, key = chance.choice(every := list(places(records)))
    other, name = chance.choice(every)
    copy = json.loads(json.dumps(other[name]))
    match chance.randrange(6):
        case 0:
            del holder[key]
        case 1:
            holder[key] = copy
        case 2 if isinstance(holder, dict):
            holder[str(name)] = copy
        case 3 if isinstance(holder[key], str):
            changed = atheris.Mutate(holder[key].encode(), len(holder[key]) * 4 + 32)
            holder[key] = changed.decode("utf-8", "replace")
        case _:
            holder[key] = chance.choice(ODD)
    return "\n".join(map(json.dumps, records)).encode()


def mutate(data, most, seed):
    (kind, content), chance = split(data), random.Random(seed)
    if chance.random() < 0.7:
        with suppress(ValueError, IndexError, RecursionError):
            return (f"{kind}\n".encode("latin-1") + restructured(content, chance))[:most]
    return (f"{kind}\n".encode("latin-1") + atheris.Mutate(content or b" ", most))[:most]


def main(name, seconds, out):
    with atheris.instrument_imports(include=["harnessopt"]):
        target = importlib.import_module(f"tests.fuzzing.{name}")
        importlib.import_module("harnessopt.suites.formats.promptfoo")  # or it would load unseen
    (corpus := out / "corpus").mkdir(parents=True, exist_ok=True)
    (folder := out / "scratch").mkdir(exist_ok=True)
    for number, (kind, content) in enumerate(target.seeds()):
        target.check(kind, content, folder)
        (corpus / f"seed-{number}").write_bytes(f"{kind}\n".encode() + content)
    crashes, inputs, began, cpu = set(), 0, time.monotonic(), time.process_time()

    def one(data):
        nonlocal inputs
        inputs += 1
        try:
            target.check(*split(data), folder)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [
                f for f in frames if "site-packages" not in f.filename and "lib/" not in f.filename
            ]
            place = f"{type(error).__name__} at {last[-1].filename}:{last[-1].lineno}"
            if place not in crashes:
                crashes.add(place)
                (file := out / f"crash-{len(crashes)}").write_bytes(data)
                print(f"{file}: {place}: {ascii(error)[:200]}", flush=True)
        if time.monotonic() - began > seconds:
            took = f"{seconds:.0f} s ({time.process_time() - cpu:.0f} s of CPU)"
            kept = len(os.listdir(corpus))
            print(
                f"{name}: {inputs} inputs in {took}, {kept} kept, {len(crashes)} crashes",
                flush=True,
            )
            os._exit(bool(crashes))  # libFuzzer would take an exception for a crash

    flags = [f"-max_len={LONGEST}", f"-timeout={HANG_SECONDS}", f"-artifact_prefix={out}/"]
    atheris.Setup([name, str(corpus), "-verbosity=0", *flags], one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--out", type=Path, help="for the corpus and the crashes; may be reused")
    given = parser.parse_args()
    main(given.target, given.seconds, given.out or Path(tempfile.mkdtemp(prefix="fuzz-")))
