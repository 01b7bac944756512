"""A ladder to climb, and a scripted climber who tires, and gives up when a rung slips."""

from itertools import cycle

from tests.support.scripted import question_of, system_of

WORLD = """
class Ladder:
    tools = [
        {"name": "climb", "description": "go up a rung", "parameters": {"how": "In what way"}},
        {"name": "descend", "description": "go down a rung"},
    ]
    def __init__(self, task):
        self.top, self.slips, self.rung = task["top"], task.get("slips"), 0
    def observe(self):
        return f"You are on rung {self.rung}."
    reset = observe
    def step(self, action):
        if self.slips and action.name == "climb":
            self.slips = False
            return "That did not work this time.", False, True
        self.rung += 1 if action.name == "climb" else -1
        return self.observe(), self.rung == self.top
    def verify(self):
        return self.rung == self.top, "it is not at the top"
"""


class Climber:
    """It has two steps in it; at a temperature, three in every other episode."""

    def __init__(self):
        self.stamina, self.writer = cycle([2, 3]), lambda request: "no idea"

    def __call__(self, request):
        if "Action: climb" not in system_of(request):
            return self.writer(request)
        said = [m["content"] for m in request["messages"] if m["role"] == "assistant"]
        if "did not work" in question_of(request):
            return said[-1] if "same call again" in system_of(request) else "Answer: stuck"
        climbed = sum(
            "rung" in m["content"] and "work" not in m["content"] for m in request["messages"][2:]
        )
        stamina = next(self.stamina) if request.get("temperature") and climbed == 2 else 2
        return "Action: climb slowly" if climbed < stamina else "Answer: tired"


def ladders(split, count, **fields):
    name = "-".join(map(str, [split, *fields.values()]))
    return [
        {"id": f"{name}-{n}", "input": f"Climb ladder {name} {n}", "split": split, **fields}
        for n in range(count)
    ]


def set_up(ws, tasks, **settings):
    ws.write("ladder.py", WORLD)
    ws.tasks(tasks)
    suites = [{"path": "tasks.jsonl", "environment": {"python": "ladder.py:Ladder"}}]
    given = {"suites": suites, "proposers": ["mined"], "coevolve": {"writer": "mined"}}
    given["auto_approve"] = ["mined_plugins"]
    ws.configure(model={"tool_calls": "text", "temperature": 0}, **given | settings)
    ws.server.script = Climber()
    ws.commit()
