"""docs/architecture.md against the code that it describes."""

import re
import tomllib

from tests.support.manual import PAGES, ROOT

PACKAGE = ROOT / "harnessopt"
PAGE = PAGES["architecture.md"].read_text("utf-8")


def rows(heading):
    """The cells of each row of a section's table that begins with a name."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = (line for line in section.splitlines() if line.startswith("| `"))
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def test_the_table_of_packages_is_the_import_contract_and_the_folders():
    listed = [name for name, _ in rows("Packages")]
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contracts = {one["type"]: one for one in settings["tool"]["importlinter"]["contracts"]}
    assert listed == contracts["layers"]["layers"]
    assert sorted(listed) == sorted(one.parent.name for one in PACKAGE.glob("*/__init__.py"))
    assert contracts["acyclic_siblings"]["ancestors"] == ["harnessopt"]


def test_each_noun_and_file_is_where_the_page_says():
    nouns, paths = rows("Nouns"), re.findall(r"`(\w+/[\w/]+\.py)`", PAGE)
    assert nouns and paths
    assert [path for path in paths if not (PACKAGE / path).is_file()] == []
    for noun, _, path in nouns:
        assert f"\nclass {noun}:" in (PACKAGE / path).read_text("utf-8")
