"""Writes this folder's suites from templates. Targets are right by construction."""

import json
import random
from pathlib import Path

DRINKS = {
    "americano": ["americano", "long black"],
    "cappuccino": ["cappuccino", "capp"],
    "cocoa": ["cocoa", "hot chocolate"],
    "espresso": ["espresso"],
    "latte": ["latte", "caffe latte"],
    "mocha": ["mocha"],
    "tea": ["tea", "breakfast tea"],
}
SIZES = {
    "small": ["small", "little"],
    "medium": ["medium", "regular", ""],
    "large": ["large", "big"],
}
COUNTS = {1: ["one", "a single"], 2: ["two", "a couple of"], 3: ["three", "3"], 6: ["half a dozen"]}
SENTENCES = [
    "Could I get {order}, please?",
    "{order} to take away",
    "Morning! We'll have {order}.",
    "Table 9 would like {order}.",
    "I had {other} yesterday, but today it's {order}.",
    "{other}. No, sorry, make that {order}.",
    "Can you have {order} ready by 8?",
    "We'd like {order}, not {other}.",
]


def an_order(chance):
    drink, size, count = (chance.choice(list(options)) for options in (DRINKS, SIZES, COUNTS))
    name = chance.choice(DRINKS[drink]) + "s" * (count > 1)
    said = " ".join(filter(None, [chance.choice(COUNTS[count]), chance.choice(SIZES[size]), name]))
    return said, {"drink": drink, "size": size, "count": count}


def write(name, tasks):
    rows = (
        json.dumps({"id": f"{name}-{number:03}", "input": text, "target": target}) + "\n"
        for number, (text, target) in enumerate(tasks.items(), 1)
    )
    Path(__file__).with_name(f"{name}.jsonl").write_text("".join(rows), encoding="utf-8")


def main():
    chance, tasks = random.Random(0), {}
    while len(tasks) < 240:
        (order, target), (other, _) = an_order(chance), an_order(chance)
        if order != other:
            tasks[chance.choice(SENTENCES).format(order=order, other=other)] = target
    write("tasks", tasks)
    plain = {
        f"The usual: 4 {size} {drink}s.": {"drink": drink, "size": size, "count": 4}
        for drink in DRINKS
        for size in SIZES
    }
    write("regulars", plain)


if __name__ == "__main__":
    main()
