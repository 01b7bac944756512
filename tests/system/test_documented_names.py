"""Every command, flag, setting, variable and import that 0.3.0 documented is still there.

To drop a name from the stored list, give its upgrade step in CHANGELOG.md and move it to `removed`.
"""

import dataclasses
import inspect
import json
from pkgutil import resolve_name

import pytest
import typer
import yaml

from harnessopt import pytest_plugin
from harnessopt.cli.app import app
from tests.support.manual import ROOT, typed

DOCUMENTED = yaml.safe_load((ROOT / "tests/stored/0.3.0/documented.yaml").read_bytes())


def flags_by_command(command, name="harnessopt"):
    found = {name: {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}}
    for word, below in getattr(command, "commands", {}).items():
        found |= flags_by_command(below, f"{name} {word}")
    return found


def keys_in(schema, definitions, above=""):
    """The dotted path of each key that this part of a JSON Schema allows."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    inner = [one for way in ("anyOf", "oneOf", "allOf") for one in schema.get(way, ())]
    for one in filter(None, [*inner, schema.get("items")]):
        yield from keys_in(one, definitions, above)
    for key, value in schema.get("properties", {}).items():
        yield above + key
        yield from keys_in(value, definitions, f"{above}{key}.")


def members_of(value):
    """A function's parameters, or a class's fields and methods."""
    if not inspect.isclass(value):
        return set(inspect.signature(value).parameters)
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {*dir(value), *inspect.get_annotations(value), *(field.name for field in fields)}


def lacking(documented, present):
    """Each of `documented` is a line of names."""
    return {
        owner: missing
        for owner, names in documented.items()
        if (missing := set(names.split()) - present(owner))
    }


def test_commands_and_flags():
    commands = flags_by_command(typer.main.get_command(app))
    assert DOCUMENTED["commands"].keys() <= commands.keys()
    assert not lacking(DOCUMENTED["commands"], commands.get)


@pytest.mark.filterwarnings("ignore:A private pytest class")
def test_the_pytest_plugins_flags():
    parser = pytest.Parser()
    pytest_plugin.pytest_addoption(parser)
    flags = {name for one in parser.getgroup("harnessopt").options for name in one.names()}
    assert set(DOCUMENTED["pytest"].split()) <= flags


def test_settings():
    schema = json.loads(typed("harnessopt schema"))
    keys = set(keys_in(schema, schema["$defs"]))
    assert set(DOCUMENTED["settings"].split()) - keys == set()
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    for key in DOCUMENTED["removed"].split():
        assert f"{key.rpartition('.')[2]}`" in changelog


def test_variables():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("harnessopt/**/*.py"))
    assert [name for name in DOCUMENTED["variables"].split() if name not in source] == []


def test_imports_and_their_members():
    assert not lacking(DOCUMENTED["imports"], lambda name: members_of(resolve_name(name)))
