"""The suites: splits, starting prompt and scorer. They are the same for every system and seed."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import intents
from harnessopt.core.config import ScorerConfig, SuiteConfig
from harnessopt.core.nouns import Task, digest
from harnessopt.core.text import canonical
from harnessopt.suites.scorers.matching import Exact, Numeric
from harnessopt.suites.tasks import read_tasks

VALIDATION, TEST = 50, 100
_CLASSIFY = "Classify the user's message by its intent. Reply with one label and nothing else."
_COUNT = "Count the things that the user asks about. Reply with the number and nothing else."
_TALLY = "Count the things that the user asks about. End your reply with the number."
_SOLVE = "Solve the user's problem with the calculator. Your answer is the number alone."
_ROUTE = "Send each message of a bank's customers to the right desk. Reply with its name alone."
# CLINC150's bank intents, grouped as a bank might. The names do not give the grouping away.
DESKS = {
    "accounts": "balance routing order_checks transactions spending_history interest_rate",
    "payments": "transfer pay_bill bill_due bill_balance min_payment international_fees",
    "security": "freeze_account pin_change account_blocked report_fraud report_lost_card "
    "card_declined",
    "cards": "new_card damaged_card replacement_card_duration expiration_date redeem_rewards "
    "rewards_balance",
    "lending": "apr credit_limit credit_limit_change credit_score improve_credit_score "
    "application_status",
}


@dataclass(frozen=True)
class Suite:
    name: str
    scorer: str
    max_tokens: int
    fixed: str  # the part of the prompt that GEPA need not copy into each rewrite
    instruction: str
    train: list[Task]
    validation: list[Task]
    test: list[Task]
    calculator: bool = False

    @property
    def openings(self):
        """Where a rollout is several calls: the inputs, by which the meter knows its first."""
        tasks = self.train + self.validation + self.test
        return [task.input for task in tasks] if self.calculator else []

    def prompt(self, instruction=None):
        parts = self.fixed, self.instruction if instruction is None else instruction
        return "\n\n".join(filter(None, parts))

    def score(self, target, output):
        kind = {"exact": Exact, "numeric": Numeric}[self.scorer]
        return int(kind(ScorerConfig(type=self.scorer), Path(), []).matches(target, output))

    def scores(self, tasks, outputs):
        return [self.score(task.target, one) for task, one in zip(tasks, outputs, strict=True)]

    @property
    def identity(self):
        splits = self.train, self.validation, self.test
        rows = [[(task.input, task.target) for task in split] for split in splits]
        return digest(self.scorer, self.max_tokens, self.prompt(), rows)


def _read(path, **columns):
    return [row[0] for row in read_tasks(path, SuiteConfig(path=path.name, **columns), 0)]


def _shuffled(tasks, without=()):
    """No input twice, so that none can fall in two splits."""
    seen = {canonical(task.text) for task in without}
    unique = {canonical(task.text): task for task in tasks}
    kept = [task for text, task in unique.items() if text not in seen]
    return random.Random(1).sample(kept, len(kept))


def _intents(name, pool, held_out, size, pilot):
    fixed = f"The labels are: {', '.join(sorted({task.target for task in pool}))}."
    drawn = _shuffled(pool)[: size + VALIDATION]
    unseen = _shuffled(held_out, without=drawn)
    test = unseen[-TEST:] if pilot else unseen[:TEST]
    return Suite(name, "exact", 20, fixed, _CLASSIFY, drawn[:size], drawn[size:], test)


def banking77(data, pilot):
    *files, columns = intents.DATASETS["banking77"]
    pool, held_out = (_read(data / "banking77" / name, **columns) for name in files)
    *_, seen = intents.draw(pool, held_out)  # harnessopt's earlier design has met these
    return _intents("banking77", pool, _shuffled(held_out, without=seen), 1000, pilot)


def clinc150(data, pilot):
    pool, held_out = (_read(data / "clinc150" / name) for name in ("train.jsonl", "test.jsonl"))
    return _intents("clinc150", pool, held_out, 1500, pilot)


def desks(data, pilot):
    desk_of = {intent: desk for desk, intents in DESKS.items() for intent in intents.split()}
    pool, held_out = (
        [replace(t, target=desk_of[t.target], metadata={}) for t in tasks if t.target in desk_of]
        for tasks in (_read(data / "clinc150" / name) for name in ("train.jsonl", "test.jsonl"))
    )
    suite = _intents("desks", pool, held_out, 100, pilot)
    return replace(suite, fixed="", instruction=f"{_ROUTE} The desks are: {', '.join(DESKS)}.")


def counting(data, pilot):
    rows = _shuffled(_read(data / "bbh" / "object_counting.jsonl"))
    tasks = [replace(task, metadata={}) for task in rows]
    test, validation = tasks[:TEST], tasks[TEST : TEST + VALIDATION]
    train = tasks[TEST + VALIDATION :]
    test = validation if pilot else test  # the file has no other tasks to spare
    return Suite("counting", "numeric", 20, "", _COUNT, train, validation, test)


def tallying(data, pilot):
    """Counting, with room in the reply for a little working."""
    return replace(counting(data, pilot), name="tallying", max_tokens=64, instruction=_TALLY)


def gsm8k(data, pilot):
    """The problems that are solved in two calculations."""

    def problems(name):
        tasks = _read(data / "gsm8k" / name, input="question", target="answer")
        return [
            replace(task, target=task.target.rpartition("#### ")[2], metadata={})
            for task in tasks
            if task.target.count("<<") == task.target.count("\n") == 2
        ]

    suite = _intents("gsm8k", problems("train.jsonl"), problems("test.jsonl"), 100, pilot)
    terms = {"scorer": "numeric", "max_tokens": 32, "fixed": "", "instruction": _SOLVE}
    return replace(suite, calculator=True, **terms)


SUITES = {one.__name__: one for one in (banking77, counting, clinc150, desks, tallying, gsm8k)}
