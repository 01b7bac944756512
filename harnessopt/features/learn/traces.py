"""`traces`: counts what each log holds."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.features.learn.importers.detect import find_failures
from harnessopt.features.learn.importers.reading import find_logs, read_trace
from harnessopt.features.learn.results import LogSummary, TracesResult


def summarize(paths: Sequence[Path]) -> TracesResult:
    """Sum up each log. A named file must be a log, and one found in a folder need not be."""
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
        found.append(
            LogSummary(
                path=str(path),
                format=trace.format,
                counts=trace.totals(),
                failures=kinds,
                warnings=trace.warnings,
            )
        )
        warnings += trace.warnings
    if not found:
        why = f" ({warnings[0]})" if warnings else ""
        raise InputError(f"no log in {', '.join(map(str, paths))}{why}")
    return TracesResult(traces=found, warnings=warnings)
