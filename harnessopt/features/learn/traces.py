"""`traces`: what each log holds."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.features.learn.importers.failures import find_failures
from harnessopt.features.learn.importers.reading import find_logs, read_trace


def traces(paths: Sequence[Path]) -> dict[str, Any]:
    """A file that is named must be a log. One that is found in a folder need not be."""
    found, warnings = [], []
    for path in find_logs(paths):
        try:
            trace = read_trace(path)
        except InputError as error:
            if path in paths:
                raise
            warnings.append(f"skipped {error}")
            continue
        kinds = Counter(one.kind for each in trace.conversations for one in find_failures(each))
        found.append({"path": str(path), **trace.summary(), "failures": dict(kinds)})
        warnings += trace.warnings
    if not found:
        why = f" ({warnings[0]})" if warnings else ""
        raise InputError(f"no log in {', '.join(map(str, paths))}{why}")
    return {"traces": found, "warnings": warnings}
