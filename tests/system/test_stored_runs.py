"""Every version opens the runs that earlier ones stored."""

import re

import pytest

from tests.support.stored_runs import FEATURES, NAMES, unpack


@pytest.mark.parametrize("name", [name for name in NAMES if name not in FEATURES])
def test_a_stored_run_is_read_resumed_and_reverted(bare, name, tmp_path):
    ws, journal = bare, unpack(name, bare)
    stored = journal.read_bytes().decode("latin-1") + ws.git("log", "--all", "-p")
    assert not re.search(r"/(tmp|home|root|work|Users)/", stored)
    assert {*ws.git("log", "--all", "--format=%ae%n%ce").split()} <= {
        "test@example.invalid",
        "harnessopt@localhost",
    }

    log = ws("log")
    assert [(one["id"], one["verdict"], one["in_force"]) for one in log["candidates"]] == [
        ("c1", "rejected", False),
        ("c2", "accepted", False),
        ("c3", "accepted", True),
        ("c4", "inconclusive", False),
    ]
    first, last = log["runs"]
    assert first["test"]["verified"] and last["stopped"] == "interrupted"
    assert "+Be brief." in ws.text("diff", "c1")
    cited = ws("show", "c2")["candidate"]["evidence"][0]
    assert cited["output"] == "unsure" and "of the train set" in ws.text("show", cited["event"])
    ws("report", "--out", tmp_path / "report.html")
    assert "know-boats" in (tmp_path / "report.html").read_text("utf-8")

    resumed = ws("run", "--resume", "--sandbox", "none")
    assert (resumed["run"], resumed["test"]["after"]) == (last["run"], 1)
    assert resumed["cost"] == pytest.approx(last["cost"] + ws.server.spent)
    assert not any(
        "train set" in str(request) and "know" not in str(request) for request in ws.server.requests
    )
    assert ws("revert")["subject"] == "Revert c4"
    assert (ws.read("system.md"), ws.read("tools.md")) == (
        "Name the topic.\n",
        "know-apples know-boats\n",
    )
    verified = ws("log", "--verify")
    assert [one["candidate"] for one in verified["changes"]] == ["c2", None, "c3", "c4", None]
    assert [one["kind"] for one in verified["limits"]] == ["sealed_late"] * (name == "0.2.0")
