"""What a result's JSON and exit status are."""

import os

from harnessopt.core.nouns import Effect
from harnessopt.core.result import CommandResult, Interruptible
from harnessopt.engine.results import WithEffect


class Listing(CommandResult):
    optional = ("note",)
    sizes: dict[str, int] = {}
    note: str | None = None
    owner: str | None = None


def test_only_an_optional_field_is_left_out_for_being_none():
    assert Listing().as_json() == {"sizes": {}, "owner": None}
    assert Listing(error="no", note="").as_json().keys() == {"error", "sizes", "note", "owner"}


def test_a_file_name_that_is_not_utf8_may_be_a_key():
    name = os.fsdecode(b"caf\xe9.md")
    assert Listing(sizes={name: 1}).as_json()["sizes"] == {name: 1}


def test_an_error_outranks_an_interrupt():
    assert Interruptible(stopped="cap").exit_status == 0
    assert Interruptible(stopped="interrupted").exit_status == 130
    assert Interruptible(stopped="interrupted", error="no").exit_status == 1


def test_an_effect_lies_flat_in_the_json_and_is_read_back():
    effect = Effect(4, 0, 0.25, 0.75, 0.5, 0.1, 0.9)
    assert WithEffect(effect=effect).as_json() == vars(effect)
    assert WithEffect(effect=None).as_json() == {"gain": None}
    assert WithEffect.model_validate(vars(effect)).effect == effect
    assert WithEffect.model_validate({"gain": None}).effect is None
