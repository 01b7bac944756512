"""Components that are one string in a Python, YAML or JSON file."""

import ast
import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harnessopt.core.nouns import Edit
from harnessopt.harness.copies import changes_in
from harnessopt.harness.layout import Layout
from harnessopt.harness.parts.in_json import plain_json
from harnessopt.harness.parts.placeholders import placeholder_fault
from harnessopt.harness.snapshot import File, Harness
from tests.conftest import editor, make_tasks

PYTHON = '''\
# Prompts für the agent
raise SystemExit("this file is never run")
BEFORE = "é"; PLAIN = 'Name the topic.'  # short
TRIPLE = """\\
Caf\\u00e9 rules:
  - be "brief"
"""
RAW = r"\\d+ \\" digits"
JOINED = (
    "First. "  # why
    'Second.\\n'
)
FORMATTED = "{literal} " f"Hi {user!r:>{width}}, {{ok}} {table['a']}"
TIDY = dedent("""
    Indented.
    """).strip()
EMPTY = ""
class Agent:
    ROLE: str = "Role."
    STEPS = ["one", {"then": "two"}]
NUMBER = 3
'''
YAML = """\
# The agent für all
agent:
  plain: Name the topic.  # short
  single: 'It''s so'
  double: "Caf\\xe9"
  literal: |  # kept
      One
        two

  stripped: |-
    Three
  kept: |+
    Four

  folded: >
    A long line that
    is wrapped.

    Another.
  anchored: &a !!str shared
  steps:
  - first
  - |
    second
  - {inline: text, "a.b": dotted}
  number: 3
last: |
  End"""
JSON = """\
{ // für the agent
  "url": "https://example.invalid//", "agent": {"prompt": "Caf\\u00e9", "steps": [1, "two",],},
}
"""
SOURCES = {"p.py": PYTHON, "c.yaml": YAML, "c.json": JSON}
PARTS = {
    "p.py::PLAIN": "Name the topic.",
    "p.py::TRIPLE": 'Café rules:\n  - be "brief"\n',
    "p.py::RAW": '\\d+ \\" digits',
    "p.py::JOINED": "First. Second.\n",
    "p.py::TIDY": "\n    Indented.\n    ",
    "p.py::EMPTY": "",
    "p.py::Agent.ROLE": "Role.",
    "p.py::Agent.STEPS[1].then": "two",
    "c.yaml#agent.plain": "Name the topic.",
    "c.yaml#agent.single": "It's so",
    "c.yaml#agent.double": "Café",
    "c.yaml#agent.literal": "One\n  two\n",
    "c.yaml#agent.stripped": "Three",
    "c.yaml#agent.kept": "Four\n\n",
    "c.yaml#agent.folded": "A long line that is wrapped.\nAnother.\n",
    "c.yaml#agent.anchored": "shared",
    "c.yaml#agent.steps[0]": "first",
    "c.yaml#agent.steps.1": "second\n",
    "c.yaml#agent.steps[2].inline": "text",
    'c.yaml#agent.steps[2]["a.b"]': "dotted",
    "c.yaml#last": "End",
    "c.json#agent.prompt": "Café",
    "c.json#agent.steps[1]": "two",
}
SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
}
ENCODINGS = {"plain": "utf-8", "windows": "utf-8-sig", "utf-16": "utf-16", "cp1252": "cp1252"}
AWKWARD = [*"\"'\\\n\r\t {}#:-é😀\x00\x85\u2028\ufeff", '"""', "'''", "\\N{", "a", "\n\n", "yes"]


def harness_of(parts, sources=SOURCES, saved="plain"):
    layout = Layout({"system_prompt": list(parts)})
    return Harness.of({host: File(SAVED[saved](sources[host])) for host in layout.hosts}, layout)


def rewritten(harness, part, text):
    edited = harness.edited(Edit({part: harness.encode(part, text)}, ""))
    assert not edited.refused
    return edited


def values(host, text):
    """Everything that the file means, as its own language's parser reads it."""
    if host.endswith(".py"):
        nodes = ast.walk(ast.parse(text))
        return [n.value if isinstance(n, ast.Constant) else type(n) for n in nodes]

    def flat(data):
        if not isinstance(data, dict | list):
            return [data]
        children = [*data, *data.values()] if isinstance(data, dict) else data
        return [value for child in children for value in flat(child)]

    return flat(yaml.safe_load(text) if host.endswith(".yaml") else json.loads(plain_json(text)))


@pytest.mark.parametrize("saved", SAVED)
def test_a_part_reads_as_its_decoded_string(saved):
    harness = harness_of(PARTS, saved=saved)
    assert {path: harness.text(path) for path in harness.paths("system_prompt")} == PARTS
    assert harness.size() == sum(len(text.encode()) for text in PARTS.values())


@settings(max_examples=250)
@given(
    st.sampled_from(list(PARTS)),
    st.sampled_from(list(SAVED)),
    st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=8).map("".join),
    st.integers(0, 40),
    st.integers(0, 40),
)
def test_any_text_goes_in_as_text_and_comes_out_byte_for_byte(part, saved, inserted, start, size):
    harness, old = harness_of([part], saved=saved), PARTS[part]
    new = old[:start] + inserted + old[start + size :]
    edited = rewritten(harness, part, new)
    ((host, file),) = edited.hosts.items()
    before, after = (one.data.decode(ENCODINGS[saved]) for one in (harness.hosts[host], file))
    pairs = zip(values(host, before), values(host, after), strict=True)
    assert [pair for pair in pairs if pair[0] != pair[1]] == [(old, new)] * (old != new)
    assert edited.text(part) == new
    was, now = (one.files[part].source for one in (harness, edited))
    places = (n for n in range(len(before)) if before.startswith(was, n))
    assert after in (before[:n] + now + before[n + len(was) :] for n in places)
    assert all(note in after for note in ("# short", "# why", "# kept") if note in before)
    assert saved != "windows" or "\n" not in after.replace("\r\n", "")
    assert edited.with_files(harness.files).on_disk == harness.on_disk


@pytest.mark.parametrize(
    ("part", "new", "was", "now"),
    [
        ("p.py::PLAIN", "It's\n", "'Name the topic.'", "'It\\'s\\n'"),
        ("p.py::TRIPLE", PARTS["p.py::TRIPLE"] + 'Say "hi".\n', 'f"\n"""', 'f"\nSay "hi".\n"""'),
        ("p.py::JOINED", "First. Second!\n", "Second.", "Second!"),
        ("p.py::RAW", "\\w", 'r"\\d+ \\" digits"', 'r"\\w"'),
        ("c.yaml#agent.plain", "no", "Name the topic.", "'no'"),
        ("c.yaml#agent.plain", "A\nB\n", "Name the topic.  # short", "|  # short\n    A\n    B"),
        ("c.yaml#agent.literal", "One\n  two\nMore\n", "  two\n", "  two\n      More\n"),
        (
            "c.yaml#agent.folded",
            PARTS["c.yaml#agent.folded"] + "More.\n",
            "Another.",
            "Another.\n\n    More.",
        ),
        ("c.json#agent.prompt", "Thé", "Caf\\u00e9", "Th\\u00e9"),
    ],
)
def test_an_edit_keeps_the_style_and_every_other_byte(part, new, was, now):
    ((host, file),) = rewritten(harness_of([part]), part, new).hosts.items()
    assert file.data.decode() == SOURCES[host].replace(was, now)


@given(st.lists(st.sampled_from([*AWKWARD, "{exit()}", "{{", "{x}"]), max_size=6).map("".join))
def test_text_in_an_f_string_is_never_code(inserted):
    def fields(source):
        return [ast.dump(n) for n in ast.walk(ast.parse(source)) if type(n) is ast.FormattedValue]

    part = "p.py::FORMATTED"
    harness = harness_of([part])
    assert harness.text(part) == "{{literal}} Hi {user!r:>{width}}, {{ok}} {table['a']}"
    edited = rewritten(harness, part, f"{inserted} {harness.text(part)} {inserted}")
    assert fields(edited.hosts["p.py"].data) == fields(PYTHON)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("Hi {name}.", "Hi.", "drops"),
        ("Hi {name}.", "Hi {nme}.", "adds {nme}"),
        ("Hi {name}.", 'Hi {name}. Reply {"a": 1}', "adds"),
        ("Hi {name}.", "Hi {name} :-}", "lone brace"),
        ("Hi {name}.", '{name}: reply {{"a": 1}}', None),
        ("Do {{ task }}.", "Do {{ task | upper }}.", "adds"),
        ("Do {{ task }}.", 'Do {{ task }}. Reply {"a": {"b": 1}}, 100% of $HOME.', None),
        ("Plain.", "Plain {{ unclosed", "adds {{"),
        ("{% if a %}x{% endif %}", "{% endif %}x{% if a %}", "reorders"),
        ("Hi ${name}.", "Hi $name.", "adds"),
        ("Hi ${name}.", "Hi ${name}, pay $5.", "adds $5"),
        ("Hi %(name)s.", "Hi %(name)d.", "adds"),
        ("Hi %(name)s.", "Hi %(name)s, 5% off.", "adds %"),
        ("Hi %(name)s.", "5%% off, %(name)s.", None),
    ],
)
def test_placeholders_stay_as_they_are(old, new, fault):
    found = placeholder_fault(old, new)
    assert fault in found if fault else found is None


@pytest.mark.parametrize(
    ("was", "now"),
    [("# why", "# because"), ("NUMBER = 3", "NUMBER = 4"), ("'Second.\\n'", "f(x)"), ("(\n", "(")],
)
def test_a_copy_changed_outside_its_parts_is_a_defect(tmp_path, was, now):
    harness = harness_of(["p.py::JOINED"])
    harness.write_to(tmp_path)
    (tmp_path / "p.py").write_bytes(PYTHON.replace("First", "1st").replace(was, now).encode())
    assert "p.py is changed outside" in changes_in(harness, tmp_path).defect


@pytest.mark.parametrize(
    ("part", "error"),
    [
        ("p.py::Agent.ROLL", "p.py:18: cannot use Agent.ROLL as a component: there is no 'ROLL'"),
        ("p.py::NUMBER", "p.py:21: cannot use NUMBER as a component: it is not a string"),
        ("c.yaml#agent.number", "c.yaml:26: cannot use agent.number as a component: it is not"),
        ("c.yaml#agent.plan", "did you mean 'plain'"),
        ("c.json#agent.steps[2]", "c.json:2: "),
        ("alias.yaml#b", "alias.yaml:2: cannot use b as a component: it is an alias"),
        ("gone.py::A", "gone.py: missing"),
        ("c.toml#a", "write a part as"),
        ("harness.yaml#model.name", "judges the harness"),
    ],
)
def test_a_part_that_is_no_string_is_an_error_with_its_line(bare, part, error):
    for path, text in {**SOURCES, "alias.yaml": "a: &x text\nb: *x\n"}.items():
        bare.write(path, text)
    bare.configure(components={"system_prompt": [part]})
    assert error in bare("check", status=2)["error"]


@pytest.fixture
def two_parts(ws):
    ws.write("p.py", SAVED["windows"](PYTHON))
    ws.tasks(make_tasks(2, 8, 4))
    ws.configure(components={"system_prompt": "p.py::PLAIN", "guardrails": "p.py::JOINED"})
    ws.commit()
    return ws


def test_two_components_in_one_file_are_committed_shown_and_reverted_apart(two_parts):
    ws = two_parts
    ws.configure(proposers=editor("sed -i 's/topic\\./topic: know-all/; s/First/1st/' p.py"))
    ws.configure(auto_approve=["guardrails", "user_text"])
    before = ws.read("p.py")
    (candidate,) = ws("run", "--rounds", 1)["candidates"]
    assert (candidate["verdict"], candidate["size_change"]) == ("accepted", 7)
    assert "Harnessopt-Components: system_prompt, guardrails" in ws.git("log", "-1")
    (change,) = ws("diff", "--component", "guardrails")["changes"]
    assert change["path"] == "p.py::JOINED" and "know-all" not in change["patch"]
    assert "+1st. Second." in ws.text("diff")
    ws.write("p.py", ws.read("p.py").replace("NUMBER = 3", "NUMBER = 4"))
    ws.commit("The user's own change")
    assert ws("revert", "--component", "guardrails")["files"] == ["p.py::JOINED"]
    assert "know-all" in ws.read("p.py") and "First" in ws.read("p.py")
    ws("revert", "--to", "baseline")
    assert ws.read("p.py") == before.replace("NUMBER = 3", "NUMBER = 4")


def test_the_checks_work_part_by_part(two_parts):
    reasons = {
        "s/First/1st/": "guardrails is frozen",
        "s/topic\\./{topic}/": "p.py::PLAIN adds {topic}",
        "s/topic\\./Question 3 of the test set is about drums/": "p.py::PLAIN quotes a held-out",
        f"s/topic\\./{'x' * 99}/": "past its size limit",
        "s/NUMBER = 3/NUMBER = 4/": "p.py is changed outside",
    }
    proposers = editor(*(f"sed -i '{script}' p.py" for script in reasons))
    two_parts.configure(proposers=proposers, frozen="guardrails", size_limits={"system_prompt": 99})
    for candidate, reason in zip(two_parts("run")["candidates"], reasons.values(), strict=True):
        assert candidate["stage"] == "checks" and reason in candidate["reason"]


def test_mini_swe_agents_own_templates_take_a_new_rule():
    spec, program = find_spec("minisweagent"), shutil.which("mini")
    folders = spec.submodule_search_locations if spec else []
    if program:
        folders = [*folders, *Path(program).parents[1].glob("lib/*/site-packages/minisweagent")]
    if not folders:
        pytest.skip("mini-swe-agent is not installed")
    text = Path(folders[0], "config", "mini.yaml").read_text("utf-8")
    for key in ("agent.system_template", "agent.instance_template", "model.observation_template"):
        harness = harness_of([part := f"mini.yaml#{key}"], {"mini.yaml": text})
        new = f'{harness.text(part)}Say: "done" \\ # now\n'
        assert placeholder_fault(harness.text(part), new) is None
        data = rewritten(harness, part, new).hosts["mini.yaml"].data
        assert data.decode().replace('    Say: "done" \\ # now\n', "") == text != data.decode()
