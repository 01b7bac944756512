"""A past revision is measured with the files that it imported then."""

from tests.support.projects import no_cli  # noqa: F401


def test_deleting_an_imported_file_is_a_regression(ws, no_cli):  # noqa: F811
    (ws.root / "system.md").unlink()
    ws.configure(runtime="claude-code")
    files = {
        "CLAUDE.md": "Read @docs/a.md\n",
        "docs/a.md": "And @b.md\n",
        "docs/b.md": "know-all\n",
    }
    for path, text in files.items():
        ws.write(path, text)
    ws.commit()
    ws.git("rm", "-qr", "docs")
    ws.write("CLAUDE.md", "Name the topic.\n")
    assert ws("compare", "HEAD", status=3)["gain"] == -1
