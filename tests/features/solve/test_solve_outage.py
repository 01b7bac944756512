"""`solve` does not take an outage for a finished task."""

import pytest

from tests.features.solve.test_solve import cast
from tests.support.scripted import Response


@pytest.mark.parametrize("role", ["editor", "judge"])
def test_it_fails_with_the_unrefined_answer_and_is_taken_up_again(ws, tmp_path, role):
    line = "solve", "Tell me of apples", "--out", tmp_path / "out"
    ws.configure(model={"retries": 0})
    cast(ws, **{role: lambda request: Response("down", 500)})
    failed = ws(*line, status=1)
    assert "down" in failed["error"] and failed["output"] == "unsure"
    cast(ws)
    assert ws(*line)["output"] == "APPLES"
