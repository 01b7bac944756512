"""Writes the text-world tasks from templates. Run it to make the same file again."""

import json
import random
from pathlib import Path

ROOMS = ["kitchen", "garden", "attic", "cellar", "study", "garage", "bedroom", "porch"]
THINGS = ["apple", "book", "candle", "coin", "drum", "feather", "glove", "hammer", "hat"]
THINGS += ["kettle", "lamp", "map", "mirror", "pencil", "plate", "radio", "rope", "scarf"]
THINGS += ["shoe", "spoon", "stamp", "torch", "towel", "vase", "watch", "whistle"]
CONTAINERS = ["chest", "cupboard", "drawer", "crate"]


def make_task(pick: random.Random) -> dict[str, object]:
    thing, container = pick.choice(THINGS), pick.choice(CONTAINERS)
    start, source, destination = pick.sample(ROOMS, 3)
    kind = pick.choice(["fetch", "fetch", "bring", "bring", "deliver", "unpack"])
    places = {thing: "you" if kind == "deliver" else source}
    if kind == "unpack":
        places = {thing: container, container: source}
    if kind in ("fetch", "unpack"):
        text, goal = f"Get the {thing} from the {container if kind == 'unpack' else source}.", "you"
    else:
        text, goal = f"Leave the {thing} in the {destination}.", destination
    return {"input": text, "start": start, "places": places, "goal": {thing: goal}}


if __name__ == "__main__":
    pick, tasks = random.Random(0), {}
    while len(tasks) < 120:
        task = make_task(pick)
        tasks.setdefault(task["input"], task)
    rows = "".join(json.dumps(task) + "\n" for task in tasks.values())
    Path(__file__).with_name("tasks.jsonl").write_text(rows, encoding="utf-8")
