"""A comparison as JUnit XML: a case for the verdict, and one for each task.

It has a failure just when the command exits with 3, and an error just when the command fails.
"""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harnessopt.core.escapes import printable
from harnessopt.core.text import one_line
from harnessopt.engine.results import SpendSummary, WithEffect
from harnessopt.views import wording

Result = dict[str, Any]
NAME = "harnessopt compare"
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def report(result: Result) -> str:
    root = Element("testsuites", name=NAME)
    failed = "error" in result
    _verdict(SubElement(root, "testsuite", name="verdict"), result)
    suites: dict[str, Element] = {}
    for row in result.get("results", ()):
        if row["split"] not in suites:
            suites[row["split"]] = SubElement(root, "testsuite", name=row["split"])
        _task(suites[row["split"]], row, "error" if failed else result["verdict"])
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for name, tag in _COUNTS.items():
            element.set(name, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _case(suite: Element, name: str, outcome: str | None, message: str, more: str = "") -> None:
    group = f"harnessopt.{suite.get('name')}"
    case = SubElement(suite, "testcase", classname=group, name=printable(name), time="0")
    told = {"message": printable(one_line(message, 300))} if outcome else {}
    SubElement(case, outcome or "system-out", told).text = printable(f"{message}\n{more}".strip())


def _verdict(suite: Element, result: Result) -> None:
    name = "B is no worse than A"
    if "error" in result:
        _case(suite, name, "error", result["error"])
        return
    outcome = "failure" if result["verdict"] == "rejected" else None
    said = wording.verdict(
        result["verdict"], result["reason"], WithEffect.model_validate(result).effect
    ).plain
    _case(
        suite, name, outcome, said, f"Spent {wording.spend(SpendSummary.model_validate(result))}."
    )


def _task(suite: Element, row: Result, verdict: str) -> None:
    if row["error"]:
        outcome = "error" if verdict == "error" else "skipped"
        _case(suite, row["id"], outcome, f"unscored: {row['error']}")
        return
    before, after = row["before"], row["after"]
    message = f"scored {before['score']:.3g} on A and {after['score']:.3g} on B"
    said = {"input": row["input"], "A replied": before["output"], "B replied": after["output"]}
    said |= {"feedback": after["feedback"], "traces": f"{before['trace']}, {after['trace']}"}
    more = "\n".join(f"{label}: {one_line(text, 500)}" for label, text in said.items() if text)
    if row["change"] != "broken":
        _case(suite, row["id"], None, message, more if row["change"] == "fixed" else "")
    elif verdict == "rejected":
        _case(suite, row["id"], "failure", message, more)
    else:
        _case(suite, row["id"], "skipped", f"{message}, which alone is no regression", more)
