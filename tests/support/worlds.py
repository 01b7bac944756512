"""A small environment of each kind, and a scripted agent that plays it."""

HOUSE = {"start": "hall", "places": {"key": "chest", "chest": "attic"}, "goal": {"key": "hall"}}
ROUTE = ["go to the attic", "open chest", "take the key", "go hall", "drop key"]
COUNTER = """
class Counter:
    def __init__(self, task, start):
        self.wanted, self.count = task["wanted"], start
    def reset(self):
        return f"The count is {self.count}."
    def step(self, action):
        if action != "add one":
            return "Say: add one", False, True
        self.count += 1
        return str(self.count), self.count == self.wanted
    def verify(self):
        return self.count == self.wanted, "the count is wrong"
"""
ECHO_GYM = """
import gymnasium
class Echo(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Text(20)
    def reset(self, seed=None, options=None):
        self.word = f"word{seed}"
        return f"Say {self.word}", {}
    def step(self, action):
        return "Heard.", float(action == self.word), action == self.word, False, {}
gymnasium.register("Echo-v0", Echo)
"""
# The settings, a task's fields, and replies that pass, with how many are invalid.
KINDS = {
    "text-world": ("text-world", HOUSE, ["take key", *ROUTE], 1),
    "python": (
        {"python": "worlds.py:Counter", "options": {"start": 1}},
        {"wanted": 3},
        ["what?", "add one", "add one"],
        1,
    ),
    "gymnasium text": ({"gymnasium": "worlds.py:Echo-v0"}, {"seed": 7}, ["hello", "word7"], 0),
    "gymnasium discrete": (
        {
            "gymnasium": "FrozenLake-v1",
            "options": {"make": {"is_slippery": False}, "actions": ["left", "down", "right", "up"]},
        },
        {},
        ["jump", "down", "down", "right", "down", "right", "Right"],
        1,
    ),
}


def in_turn(replies):
    def script(request):
        made = sum(message["role"] == "assistant" for message in request["messages"])
        return replies[made] if made < len(replies) else "Answer: done"

    return script


def enter(ws, environment, *fields):
    ws.write("worlds.py", COUNTER + ECHO_GYM * ("Echo" in str(environment)))
    ws.tasks([{"input": f"Errand {n}", **one} for n, one in enumerate(fields)])
    suite = {"path": "tasks.jsonl", "environment": environment}
    ws.configure(model={"tool_calls": "text"}, suites=[suite])
