"""`diff` shows the text of a file that is not UTF-8."""

import pytest

PROMPT = "Назови тему. Отвечай кратко и вежливо."


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16"])
def test_diff_shows_a_prompt_as_the_model_reads_it(ws, encoding):
    ws.write("system.md", f"{PROMPT}\n".encode(encoding))
    ws.commit()
    ws.write("system.md", f"{PROMPT}\nПиши одно слово.\n".encode(encoding))
    (change,) = ws("diff", "HEAD")["changes"]
    assert change["patch"].endswith(f" {PROMPT}\n+Пиши одно слово.\n")
