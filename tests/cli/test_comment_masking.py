"""A pull request's comment is public, and a suite need not be."""

from tests.conftest import make_tasks


def test_the_comment_masks_personal_data(ws, tmp_path):
    tasks = make_tasks(2, 0, 0)
    ws.tasks(one | {"input": f"From ann.lee@mail.test: {one['input']}"} for one in tasks)
    ws.write("system.md", "know-all\n")
    ws("compare", "HEAD", "--markdown", tmp_path / "comment.md")
    comment = (tmp_path / "comment.md").read_text()
    assert "From [personal]: Question" in comment and "ann.lee" not in comment
