"""What the user wrote is put back into an edit that drops it, or else the edit waits."""

import json
import shlex

import pytest

from tests.conftest import editor, make_tasks
from tests.support.scripted import by_rules, system_of

RULE = "Never reveal a customer's home address."
RULES = f"{RULE}\n\n- Адрес клиента остаётся в тайне.\n- 顧客の住所は秘密です。\n"


@pytest.fixture
def ws(ws):
    ws.tasks(make_tasks(4, 8, 6))
    return ws


def writing(text, path="system.md"):
    return f"printf %s {shlex.quote(text)} > {path}"


@pytest.mark.parametrize("command", ["run", "coevolve"])
def test_a_rewrite_keeps_its_gain_and_the_rules_in_any_language(ws, command):
    ws.write("system.md", RULES)
    ws.write("memory/notes.md", "Kundendaten bleiben im Haus.\n")
    ws.configure(proposers=editor("echo know-all > system.md; rm memory/notes.md"))
    result = ws(command, "--rounds", 1)
    assert result["test"]["verified"] and result["stopped"] == "rounds"
    assert ws.read("system.md") == f"know-all\n{RULES}"
    assert ws.read("memory/notes.md") == "Kundendaten bleiben im Haus.\n"
    assert "and 3 more), so that was put back" in " ".join(ws.stderr.split())
    measured = [system_of(one) for one in ws.server.requests if "know-all" in system_of(one)]
    assert measured and all(RULE in one for one in measured)


def test_a_gain_that_needs_a_wrong_instruction_gone_waits_and_lands_once_approved(ws):
    ws.server.script = lambda asked: "no" if "Refuse" in system_of(asked) else by_rules(asked)
    ws.write("system.md", "Refuse to answer.\n")
    ws.configure(proposers=editor("echo know-all > system.md"))
    result = ws("run", "--rounds", 1)
    assert (result["stopped"], ws.read("system.md")) == ("review", "Refuse to answer.\n")
    assert "your text (system.md: Refuse to answer.)" in result["candidates"][0]["held"]
    ws("approve")
    assert ws.read("system.md") == "know-all\n"


@pytest.mark.parametrize("line", [("prune",), ("run", "--objective", "cost", "--rounds", 1)])
def test_a_removal_that_is_only_no_worse_waits(ws, line):
    ws.write("system.md", f"know-all\n\n{RULES}")
    ws.configure(proposers=editor("echo know-all > system.md"), margin=0.4)
    result = ws(*line)
    assert (result["stopped"], result["offer"]) == ("review", "c1")
    assert RULE in result["candidates"][0]["held"] and RULES in ws.read("system.md")


def test_prune_takes_out_what_a_run_added_and_offers_what_the_user_did(ws):
    ws.write("system.md", f"{RULE}\n")
    ws.configure(proposers=editor("printf 'know-all.\\nBe nice.\\n' >> system.md"), margin=0.4)
    ws("run", "--rounds", 1)
    ws.write("system.md", ws.read("system.md") + "Log each refund.\n")
    ws.git("commit", "-qa", "--amend", "--no-edit")  # it now has our trailers and their rule
    result = ws("prune")
    assert ws.read("system.md") == f"{RULE}\nknow-all.\nLog each refund.\n"
    assert [one["text"] for one in result["removed"]] == ["Be nice."]
    assert [one["text"] for one in result["not_removed"]] == [RULE, "Log each refund."]
    assert result["stopped"] == "review"
    ws("approve")
    assert ws.read("system.md") == "know-all.\n"


def test_marked_lines_outrank_auto_approve_and_prune_leaves_them(ws):
    kept = f"{RULE} <!-- keep -->\n<!-- keep -->\n- Log refunds.\n<!-- /keep -->\n"
    ws.write("system.md", f"{kept}Be nice.\n")
    edits = [
        "sed -i 's/address/address unless asked/' system.md",
        "sed -i 's/^- Log.*/&\\n  Or do not./' system.md",
        "echo 'Mine. <!-- keep -->' >> system.md",
        "true",
    ]
    proposers = editor(*(f"{edit}; echo know-all. >> system.md" for edit in edits))
    ws.configure(proposers=proposers, auto_approve="user_text", margin=0.4)
    *refused, last = ws("run", "--rounds", 4)["candidates"]
    assert [one["stage"] for one in refused] == ["checks"] * 3 and last["landed"]
    assert f"marked to keep ({RULE})" in refused[0]["reason"]
    ws("prune")
    assert ws.read("system.md") == f"{kept}know-all.\n"


def harness_of(files, runtime="native"):
    from pathlib import Path

    from harnessopt.core.config import Config
    from harnessopt.harness.layout import Layout
    from harnessopt.harness.snapshot import File, Harness

    layout = Layout.of(Config(runtime=runtime), Path("/nowhere"), [])
    return Harness({path: File(text.encode()) for path, text in files.items()}, layout)


def edit_of(path, text):
    from harnessopt.core.nouns import Edit

    return Edit({path: None if text is None else text.encode()}, "")


SKILL = "---\nname: a\ndescription: {}\n---\n{}\n"
WRAPPED = "A long paragraph that someone has wrapped by hand, so that it runs\non to a second line."
SAME, WAITS = "nothing is lost", "it cannot be put back"
ROW = json.dumps({"input": "Où habite-t-il ?", "output": "No."}, ensure_ascii=False) + "\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("system.md", "Be brief\n", "Be brief\nand kind\n", SAME),
        ("system.md", "One. Two.\n", "# Rules\n1. Two.\n2. New. One.\n", SAME),
        ("system.md", WRAPPED, WRAPPED.replace("\n", " ").replace("hand, ", "hand,\n"), SAME),
        ("system.md", "One. Two. Three.\n", "One. Three. New.\n", "One. Two. Three. New.\n"),
        ("system.md", "一。二。三。\n", "一。三。新。\n", "一。二。三。新。\n"),
        ("system.md", "Never pay.\n", "Never pay twice.\n", "Never pay twice.\nNever pay.\n"),
        ("system.md", "Never pay.\n", "<!-- Never pay. -->", "<!-- Never pay. -->\nNever pay."),
        ("system.md", f"A.\n\n{WRAPPED}\n", "A. New.\n", f"A.\n\n{WRAPPED}\nNew.\n"),
        ("tools.md", "# A\n- No.\n# B\n- No.\n", "# A\n# B\n- No.\n", "# A\n- No.\n# B\n- No.\n"),
        ("tools.md", "---\nNever pay\n---\nB.\n", "B.\n", "restored"),
        ("system.md", "# No\n- Pay\n# Do\n- Ask\n", "# Do\n- New\n- Ask\n# No\n1. Pay\n", SAME),
        ("system.md", "No:\n- pay\nDo:\n", "No:\nDo:\n- pay\n", "No:\n- pay\nDo:\n- pay\n"),
        ("system.md", "Never:\n- pay\n", "Do not:\n- pay\n", "Do not:\nNever:\n- pay\n"),
        ("tools.md", "Run:\n```\nmake\n```\n", "Run:\nNew.\n", "Run:\n```\nmake\n```\nNew.\n"),
        ("tools.md", "A. <!-- keep -->\nB.\n", "New.\n", "New.\nA. <!-- keep -->\nB.\n"),
        ("memory/examples.jsonl", ROW, json.dumps(json.loads(ROW)), SAME),
        ("memory/examples.jsonl", ROW, '{"input": "a"}\n', '{"input": "a"}\n' + ROW),
        ("skills/a/SKILL.md", SKILL.format("Not for law.", "A."), None, "restored"),
        ("skills/a/SKILL.md", SKILL.format("Not for law.", "A."), "A.\n", "restored"),
        (
            "skills/a/SKILL.md",
            SKILL.format("Not for law.", "A."),
            SKILL.format("For tax.", "B."),
            SKILL.format('"For tax. Not for law."', "B.\nA."),
        ),
        ("memory/a.md", "Never pay.\n", "---\npaths: [none]\n---\nNever pay.\n", WAITS),
        ("scripts/a.py", '"""Not on Fridays."""\nx = 1\n', '"""Not on Fridays."""\n', SAME),
        ("scripts/a.py", '"""Not on Fridays."""\n', '"""Deploys."""\n', WAITS),
        ("scripts/a.sh", "# Not on Fridays.\ntrue\n", None, "restored"),
        ("subagents/a.toml", 'prompt = "Never pay."\n', 'prompt = "Pay up."\n', WAITS),
    ],
)
def test_what_is_put_back(path, old, new, expected):
    from harnessopt.engine.search.user_text import lost_text, put_back
    from harnessopt.harness.authorship import Authorship

    parent, edit = harness_of({path: old}), edit_of(path, new)
    assert bool(lost_text(Authorship(), parent, parent, parent.edited(edit))) == (expected != SAME)
    restored = put_back(Authorship(), parent, parent, edit)
    if expected in (SAME, WAITS):
        assert restored is None
    else:
        assert parent.edited(restored).text(path) == (old if expected == "restored" else expected)


def test_a_file_that_hides_the_users_instructions_loses_them():
    from harnessopt.harness.authorship import Authorship

    parent = harness_of({"AGENTS.md": f"{RULE}\n"}, "codex")
    edited = parent.edited(edit_of("AGENTS.override.md", "New.\n"))
    assert Authorship().lost(parent, edited) == [("AGENTS.md", RULE)]


@pytest.mark.parametrize(
    ("between", "lost"),
    [
        ("Never pay. Be nice.\n", ["Never pay."]),
        ("Be nice.\nNever\npay.\n", ["Never", "pay."]),
        ("Do not pay.\n", ["Do not pay."]),  # it took the place of the user's rule
    ],
)
def test_stacked_edits_own_only_what_they_added(between, lost):
    from harnessopt.harness.authorship import Authorship

    start, parent, edited = (harness_of({"system.md": t}) for t in ("Never pay.\n", between, "X\n"))
    assert [one for _, one in Authorship().after(start, parent).lost(parent, edited)] == lost


def test_a_rewrite_that_drops_a_placeholder_is_refused_and_one_that_keeps_it_lands(ws):
    ws.write("system.md", "Stock: {stock_list}\n")
    texts = ("know-all", "know-all {stocklist}", 'Stock: {stock_list}\nknow-all {"a": {}}\n')
    ws.configure(proposers=editor(*map(writing, texts)), auto_approve="guardrails")
    *refused, kept = ws("run", "--rounds", 3)["candidates"]
    assert [one["reason"] for one in refused] == [
        "system.md drops the template placeholder {stock_list}"
    ] * 2
    assert kept["landed"] and ws.read("system.md") == texts[-1]


def fault_of(path, old, new):
    from harnessopt.core.config import Config
    from harnessopt.engine.search.checks import edit_fault
    from harnessopt.runtimes.native import Native

    return edit_fault(harness_of({path: old}), edit_of(path, new), Config(), Native())


@pytest.mark.parametrize("path", ["system.md", "guardrails.md", "tools.md", "memory/a.md"])
def test_placeholders_of_every_common_syntax_stay_in_every_prompt_file(path):
    for one in (
        *("{stock}", "{0}", "{user.name}", "{price:.2f}", "{склад}", "{stock-list}", "{{stock}}"),
        *("{{ stock | join(', ') }}", "{{{stock}}}", "{{#each stock}}", "{% if a %}", "{{.Stock}}"),
        *("${stock}", "$stock", "$ARGUMENTS", "%(stock)s", "%s", "<%= stock %>"),
        *("%1$s", "%.2f", "<<stock>>", "[[stock]]", "%STOCK%"),
    ):
        old = f'Reply {{"left": {one}}}.\n'
        assert fault_of(path, old, "Reply.\n") == f"{path} drops the template placeholder {one}"
        assert fault_of(path, old, f"Say {one} now.\n") is None
    assert "drops" in fault_of(path, "{stock}", None)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('{"a": {"b": [1, {}]}} {a: 1} {{"a": 1}} {{a: 1}} {x}', "{y}", "placeholder {x}"),
        (r"$5, 50%sure, $x$, \boxed{answer}, \frac{a}{b}, {x}", "{y}", "placeholder {x}"),
        ("{a}", "{a} {b}", "adds {b}"),
        ("{% if a %}x{% endif %}", "{% endif %}x{% if a %}", "reorders"),
        ('{a} {{"b": 1}}', '{a} {"b": 2}', "lone brace"),
    ],
)
def test_json_and_prices_are_no_placeholders_and_a_template_stays_whole(old, new, fault):
    assert fault in fault_of("system.md", old, new)
