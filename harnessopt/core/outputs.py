"""Recognizing the files that harnessopt writes for people. They hold tasks and their answers."""

import re

HEAD = 4096  # bytes; every mark lies within so many from a file's start
_MARKS = re.compile(
    b"|".join(
        (
            rb'(?m:^<meta name="generator" content="harnessopt \d)',  # report
            rb"\A(\xef\xbb\xbf)?task[,;]split[,;]candidate[,;]trial[,;]score[,;]",  # export
            rb'\A\{\s*"schema_version": "ATIF[^"]*",\s*"agent": \{\s*"name": "harnessopt"',
            rb'\A\{"resourceSpans".*"scope": \{"name": "harnessopt"',
            rb'\A<\?xml[^>]*>\s*<testsuites name="harnessopt compare"',
            rb"\A## Harness: (?s:.*)\nThis comparison spent ",
            rb'\A\{\s*"run": "e[0-9a-f]{6}",',  # eval --json and compare --json
        )
    )
)


def is_our_output(head: bytes) -> bool:
    """Whether a file that starts so is a report, an export or a saved result, by any name."""
    return bool(_MARKS.search(head[:HEAD]))
