"""`suite list` and `suite add`: public benchmarks as suites."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harnessopt.core.config import CONFIG_NAME, EMBEDDED_MODEL, FORMAT_VERSION, Config, SuiteConfig
from harnessopt.core.conventions import CONVENTIONS, detect_runtimes
from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.core.files import replace_text
from harnessopt.core.nouns import digest
from harnessopt.core.result import CommandResult, Result
from harnessopt.engine.project.settings import load_config
from harnessopt.engine.setup.init import component_list
from harnessopt.envs.benchmarks.process import interpreter
from harnessopt.envs.benchmarks.world import downloaded
from harnessopt.envs.kinds import WORLDS
from harnessopt.runtimes.external import OUTSIDE
from harnessopt.suites.benchmarks import BENCHMARKS
from harnessopt.suites.benchmarks.base import Benchmark, Source
from harnessopt.suites.benchmarks.download import download
from harnessopt.suites.listing import list_suite, suite_entry


class BenchmarkSummary(Result):
    name: str
    summary: str
    needs: str
    source: str


class BenchmarksResult(CommandResult):
    benchmarks: list[BenchmarkSummary]


@dataclass(frozen=True)
class AddOptions:
    source: Path | None = None
    python: str | None = None
    limit: int | None = None
    out: Path | None = None
    model: str | None = None


class AddResult(CommandResult):
    name: str
    path: str
    data: str
    tasks: int
    splits: dict[str, int]  # empty if the benchmark has none
    new_harness: bool
    add_to_settings: str | None  # lines for harness.yaml, if they could not be put there
    warnings: list[str]


def list_benchmarks() -> BenchmarksResult:
    return BenchmarksResult(
        benchmarks=[
            BenchmarkSummary(name=one.name, summary=one.summary, needs=one.needs, source=one.url)
            for one in BENCHMARKS.values()
        ]
    )


def add_benchmark(directory: Path, name: str, options: AddOptions) -> AddResult:
    """Write a benchmark's tasks and list them, in a new harness if the directory has none."""
    if not (benchmark := BENCHMARKS.get(name.lower())):
        raise InputError(f"unknown benchmark '{name}'; {did_you_mean(name, BENCHMARKS)}")
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: not a directory")
    root = directory.resolve()
    settings, out = root / CONFIG_NAME, (options.out or root / f"{benchmark.name}.jsonl").resolve()
    config = load_config(root) if settings.exists() else None
    if config and options.model:
        raise InputError(f"--model is for a new harness; set the model in {settings}")
    if out.suffix != ".jsonl":
        raise InputError(f"--out: {out.name} must end in .jsonl")
    if options.source and options.source.resolve() == out:
        raise InputError(f"the suite would replace its own data, {out}; give another --out")
    _require_fitting_runtime(benchmark, root, config)

    source = _source(benchmark, root, options)
    made = benchmark.make(source)
    rows = _sample(made.rows, options.limit)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    if out.exists() and out.read_bytes() != text.encode():
        raise InputError(f"{out} exists, with other tasks; remove it, or give another --out")
    components = component_list(root, [], "system.md")  # while the folder is as the user had it
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_text(out, text)

    entry, warnings = {"path": os.path.relpath(out, root), **made.settings}, [*made.notes]
    listed = True
    if config:
        suites = (*config.suites, *config.regression_suites)
        known = next((one for one in suites if (root / one.path).resolve() == out), None)
        listed = bool(known) or list_suite(settings, entry)
        warnings += _other_places(known, entry) if known else []
        warnings += _short_limits(benchmark, config)
    else:
        _start_harness(root, benchmark, entry, options.model, components)
    return AddResult(
        name=benchmark.name,
        path=str(out),
        data=str(source.data),
        tasks=len(rows),
        splits=Counter(row["split"] for row in rows if "split" in row),
        new_harness=config is None,
        add_to_settings=None if listed else f"suites:\n  - {suite_entry(entry)}",
        warnings=warnings,
    )


def _require_fitting_runtime(benchmark: Benchmark, root: Path, config: Config | None) -> None:
    """Refuse a suite that the folder's agent cannot play, or a harness that would displace it."""
    found = [config.runtime_settings.type] if config else detect_runtimes(root)
    runtime = next(iter(found), "native")
    if runtime in OUTSIDE and benchmark.name in WORLDS:  # the others are workspace tasks
        raise InputError(
            f"{root}: {benchmark.name} needs the native agent, and the runtime here is {runtime}; "
            "give -C a new folder"
        )
    if runtime in CONVENTIONS and not config:
        raise InputError(
            f"{root} has files for {runtime}, and no {CONFIG_NAME}. To measure that agent, run "
            "`harnessopt init` there first; for the native one, give -C a new folder"
        )


def _source(benchmark: Benchmark, root: Path, options: AddOptions) -> Source:
    """Check the packages first, so that nobody waits for a download that they cannot use."""
    if options.source and not options.source.exists():
        raise InputError(f"--from: {options.source} does not exist")
    python, given = interpreter(options.python, Path.cwd()), {}
    benchmark.require(python)
    data = options.source.resolve() if options.source else downloaded(benchmark.name)
    if options.source:
        given["data"] = _as_setting(data, root)
    elif not data.exists():
        download(benchmark.url, data)
    if options.python:
        given["python"] = _as_setting(Path(python), root) if "/" in python else python
    return Source(data, python, given)


def _as_setting(path: Path, root: Path) -> str:
    """Relative if it is in the harness's folder, so that the two can move together."""
    return f"./{path.relative_to(root)}" if path.is_relative_to(root) else str(path)


def _sample(rows: Sequence[dict[str, Any]], limit: int | None) -> list[dict[str, Any]]:
    """At most `limit` rows of each split. A larger limit keeps those of a smaller one."""
    taken, kept = Counter[str | None](), set()
    for row in sorted(rows, key=lambda row: digest(row["id"])):
        taken[row.get("split")] += 1
        if limit is None or taken[row.get("split")] <= limit:
            kept.add(row["id"])
    return [row for row in rows if row["id"] in kept]


def _other_places(listed: SuiteConfig, entry: dict[str, Any]) -> list[str]:
    """Where a suite that is already listed looks elsewhere than this command did."""
    own = listed.environment.options if listed.environment else {}
    wanted = entry.get("environment", {}).get("options", {})
    return [
        f"{CONFIG_NAME} already lists {listed.path}, and is unchanged; "
        + (
            f"set its option `{name}` to {wanted[name]}"
            if name in wanted
            else f"remove its `{name}`"
        )
        for name in ("data", "python", "installed_in")
        if own.get(name) != wanted.get(name)
    ]


def _short_limits(benchmark: Benchmark, config: Config) -> list[str]:
    return [
        f"limits.{name} is {own:g}, and {benchmark.name} allows {allowed}; raise it in "
        f"{CONFIG_NAME} to compare with published scores"
        for name, allowed in benchmark.limits.items()
        if (own := getattr(config.limits, name)) < allowed
    ]


def _start_harness(
    root: Path, benchmark: Benchmark, entry: dict[str, Any], model: str | None, components: str
) -> None:
    config = (
        f"version: {FORMAT_VERSION}\nmodel: {json.dumps(model) if model else EMBEDDED_MODEL}\n"
        f"suites:\n  - {suite_entry(entry)}\nlimits: {suite_entry(dict(benchmark.limits))}\n"
        "# budget: {max_cost: 5.00}\n"
    )
    root.mkdir(parents=True, exist_ok=True)
    config += components
    if not os.path.lexists(root / "system.md"):
        replace_text(root / "system.md", benchmark.prompt)
    replace_text(root / CONFIG_NAME, config)
