"""A comparison as JUnit XML: a case for the verdict, and one for each task.

It has a failure just when the command exits with 3, and an error just when the command fails.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harnessopt.core.escapes import printable
from harnessopt.core.result import CommandResult
from harnessopt.core.text import one_line
from harnessopt.engine.measure.compare import ComparedTask, CompareResult
from harnessopt.views import wording

_NAME = "harnessopt compare"
MARKER = f'<testsuites name="{_NAME}"'  # by which a report of ours is known
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def report(result: CommandResult) -> str:
    """The XML for a `CompareResult`, or for the bare error that came in its place."""
    root = Element("testsuites", name=_NAME)
    _verdict(SubElement(root, "testsuite", name="verdict"), result)
    if isinstance(result, CompareResult):
        splits = dict.fromkeys(row.split for row in result.results)
        suites = {split: SubElement(root, "testsuite", name=split) for split in splits}
        for row in result.results:
            _task(suites[row.split], row, "error" if result.error else result.verdict)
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


def _verdict(suite: Element, result: CommandResult) -> None:
    name = "B is no worse than A"
    if result.error or not isinstance(result, CompareResult):
        _case(suite, name, "error", result.error or "")
        return
    outcome = "failure" if result.verdict == "rejected" else None
    said = wording.verdict(result.verdict, result.reason, result.effect).plain
    _case(suite, name, outcome, said, f"Spent {wording.spend(result)}.")


def _task(suite: Element, row: ComparedTask, verdict: str) -> None:
    if not row.pair:
        outcome = "error" if verdict == "error" else "skipped"
        _case(suite, row.id, outcome, f"unscored: {row.error}")
        return
    before, after = row.pair
    message = f"scored {before.score:.3g} on A and {after.score:.3g} on B"
    said = {"input": row.input, "A replied": before.output, "B replied": after.output}
    said |= {"feedback": after.feedback, "traces": f"{before.trace}, {after.trace}"}
    more = "\n".join(f"{label}: {one_line(text, 500)}" for label, text in said.items() if text)
    if row.change != "broken":
        _case(suite, row.id, None, message, more if row.change == "fixed" else "")
    elif verdict == "rejected":
        _case(suite, row.id, "failure", message, more)
    else:
        _case(suite, row.id, "skipped", f"{message}, which alone is no regression", more)
