"""`prune` does not take an outage for a harness with nothing idle."""

from tests.conftest import make_tasks
from tests.support.scripted import Response, system_of


def test_it_fails_when_its_trials_cannot_be_scored(ws):
    ws.configure(model={"retries": 0})
    ws.write("system.md", "- know-all\n- Be brief.\n")
    ws.tasks(make_tasks(4, 6, 0))
    ws("eval")
    script = ws.server.script
    ws.server.script = lambda r: (
        script(r) if "know-all\n- Be" in system_of(r) else Response("down", 500)
    )
    assert "could not be scored: openai/m: down" in ws("prune", status=1)["error"]
