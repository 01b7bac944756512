from itertools import count

import pytest

from harnessopt.core.nouns import Rollout, Task
from harnessopt.propose.causes import doubtful_targets, group_failures

_ids = count(1)


def rollout(target=None, output="", feedback=None, trace=(), text=None):
    n, passed = next(_ids), target is not None and output == target
    feedback = "" if passed else f"expected exactly {target}" if feedback is None else feedback
    task = Task(f"t{n}", text or f"Question {n}", target)
    return Rollout(n, task, output, float(passed), feedback, None, 0, list(trace))


def call(name, observation, invalid=False, **arguments):
    return {
        "kind": "tool",
        "name": name,
        "arguments": arguments,
        "observation": observation,
        "invalid": invalid,
    }


def counted(rollouts):
    return [(group.title, len(group.rollouts)) for group in group_failures(rollouts)]


def test_numbers_are_grouped_by_what_went_wrong_and_not_by_their_targets():
    rollouts = [rollout(str(n), str(n + 1)) for n in range(100, 104)]
    rollouts += [rollout(str(n), f"It is {n}.") for n in range(200, 203)]
    rollouts += [rollout(str(n), "Hard to say") for n in (300, 301)] + [rollout("7", "7")]
    assert counted(rollouts) == [
        ("A wrong number", 4),
        ("The right answer in another form", 3),
        ("The reply holds no number", 2),
    ]


def test_labels_take_the_narrowest_description_that_is_shared():
    pairs = [("a", "b")] * 5 + [("c", "a"), ("c", "b"), ("c", "d"), ("c", "e")]
    pairs += [("b", "f"), ("d", "f"), ("e", "f"), ("a", "dunno"), ("f", "pass"), ("f", "a")]
    assert counted([rollout(f"label {t}", f"label {said}") for t, said in pairs]) == [
        ("Answered label b where label a is right", 5),
        ("Missed label c", 4),
        ("Answered label f for other labels", 3),
        ("The reply is no known label", 2),
        ("Other wrong labels", 1),
    ]


def test_episodes_are_grouped_by_refusals_loops_and_exceptions_but_not_by_failing_commands():
    tired = "the goal was not reached (the agent used all its steps)"
    ran = call("Bash", "Exit code 1\n2 failed", True, command="pytest")
    refused = [
        [call("take", f"The {x} is not here.", True, thing=x)] for x in ("key", "a", "b", "c")
    ]
    rollouts = [rollout(feedback=tired, trace=trace) for trace in refused]
    rollouts += [rollout(feedback=tired, trace=[call("look", "A room.")] * 2) for _ in range(3)]
    rollouts += [
        rollout(feedback=f"1 test(s) failed: test_{x}\nE  KeyError: '{x}'", trace=[ran])
        for x in "xy"
    ]
    assert counted(rollouts) == [
        ("A call of take was refused: The _ is not here.", 4),
        ("It repeated a call of look", 3),
        ("KeyError: _", 2),
    ]


def test_a_judges_verdicts_that_say_the_same_go_together():
    said = ["The reply does not cite any source for its claim.", "The tone is rude.", ""]
    said += ["The reply does not cite a source for its figures."]
    assert counted([rollout(feedback=text) for text in said]) == [
        (said[0], 2),
        ("Other failures", 2),
    ]


@pytest.mark.parametrize(
    ("text", "target", "why"),
    [
        ("My card was STOLEN at shop 1!", "loans", "has the same input, and the target fraud"),
        ("Somebody took it", "Fraud.", "only it has the target Fraud., and others have fraud"),
        ("my card was stolen at shop today", "loans", "the agent and the most similar tasks"),
        ("Could I borrow money for a stolen card", "loans", None),
    ],
)
def test_a_target_that_looks_wrong_is_named_with_why(text, target, why):
    sound = [rollout("fraud", "fraud", text=f"my card was stolen at shop {n}") for n in range(4)]
    sound += [rollout("loans", "loans", text=f"what is the rate over {n} years") for n in range(4)]
    odd = rollout(target, "fraud", text=text)
    assert doubtful_targets(sound) == []
    doubts = {doubt.task: doubt.why for doubt in doubtful_targets([*sound, odd])}
    assert why in doubts[odd.task.id] if why else not doubts
