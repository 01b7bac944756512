"""Typed events: what is stored, and what is read back."""

from contextlib import closing
from typing import ClassVar

import pytest

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import Event
from harnessopt.core.journal.store import IN_MEMORY, Journal


class Greeted(Event):
    kind: ClassVar[str] = "test_greeted"
    optional = ("title",)
    name: str
    title: str | None = None
    times: int = 1


class GreetedWarmly(Greeted):
    hugs: int = 0


@pytest.fixture
def journal(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-Zq81vXw0Lm3Tp7Rb2Nc5")
    with closing(Journal(IN_MEMORY)) as opened:
        yield opened


def test_an_event_is_stored_by_its_fields_and_read_back_typed(journal):
    heard = []
    journal.listeners.append(lambda stored: heard.append(stored.event))
    journal.append("r", event := Greeted(name="half \ud83d a character"), key="k")
    (stored,) = journal.events(Greeted, run="r")
    assert (stored.kind, stored.data) == ("test_greeted", {"name": event.name, "times": 1})
    assert heard == [event] == [stored.event] == [journal.find("k").event]


def test_unknown_keys_and_kinds_are_passed_over_and_kept_as_stored(journal):
    journal.append_raw("r", "test_greeted", {"name": "Ada", "hugs": 2})
    journal.append_raw("r", "test_forgotten", {"name": "Bo"})
    assert (journal.get(1).event, journal.get(2).event) == (Greeted(name="Ada"), Event())
    assert journal.get(1).data == {"name": "Ada", "hugs": 2}
    assert journal.latest(GreetedWarmly, "r").event.hugs == 2


def test_a_key_is_masked_for_listeners_and_readers_alike(journal):
    written = journal.append("r", Greeted(name="sk-Zq81vXw0Lm3Tp7Rb2Nc5"))
    assert "Zq81" not in written.event.name + journal.get(1).event.name


def test_a_damaged_event_is_named_in_a_message(journal):
    stored = journal.append_raw("r", "test_greeted", {"times": 2})
    with pytest.raises(HarnessoptError, match=r"event 1 \(test_greeted\).*name: Field required"):
        stored.read(Greeted)
