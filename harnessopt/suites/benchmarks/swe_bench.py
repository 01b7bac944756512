"""SWE-bench's instances, each with its image. They stay in the format that the suite reads."""

from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.suites.benchmarks.base import Benchmark, Made, Source
from harnessopt.suites.columns import column_name
from harnessopt.suites.formats.swe_bench import FIELDS, IMAGE_COLUMNS, listed_tests
from harnessopt.suites.readers import read_rows

# The reference `patch` and the hints stay behind.
_KEPT = ("repo", "base_commit", "problem_statement", "test_patch", "eval_script", "eval_type")
_FILES = ("test*.parquet", "*.parquet", "*.jsonl", "*.json")


def _make(source: Source) -> Made:
    rows: dict[str, dict[str, Any]] = {}
    for file in _files(source.data):
        for line, given in read_rows(file, "problem_statement"):
            row = _row(given, f"{file}:{line}")
            if rows.setdefault(row["id"], row) is not row:
                raise InputError(f"{file}:{line}: the instance {row['id']} is there twice")
    if not rows:
        raise InputError(f"{source.data} holds no instances")
    note = "each instance's image is fetched when it is first played, and may take 3 GB of disk"
    return Made(list(rows.values()), {}, [note])


def _files(data: Path) -> list[Path]:
    found = (sorted(data.rglob(pattern)) for pattern in _FILES)
    return next(filter(None, found), []) if data.is_dir() else [data]


def _row(given: object, where: str) -> dict[str, Any]:
    row = {column_name(k): v for k, v in given.items()} if isinstance(given, dict) else {}
    if missing := sorted(name for name in (*FIELDS, "instance_id") if not row.get(name)):
        raise InputError(f"{where}: the instance has no '{missing[0]}'")
    name = str(row["instance_id"]).strip()
    published = f"swebench/sweb.eval.x86_64.{name.lower().replace('__', '_1776_')}:latest"
    return {
        "id": name,
        "instance_id": name,
        "image": next(filter(None, map(row.get, IMAGE_COLUMNS)), published),
        **{key: row[key] for key in (*_KEPT, "test_cmd") if row.get(key)},
        **{key.upper(): listed_tests(row, key, where) for key in ("fail_to_pass", "pass_to_pass")},
    }


SWE_BENCH = Benchmark(
    name="swe-bench",
    summary="GitHub issues in Python projects (SWE-bench Verified)",
    needs="the extra parquet, bubblewrap, and Docker, Podman, or skopeo and umoci",
    url="https://huggingface.co/datasets/SWE-bench/SWE-bench_Verified/resolve/main/data/"
    "test-00000-of-00001.parquet",
    make=_make,
    prompt="Resolve the issue by changing the project in the workspace. Leave its tests alone.\n",
    limits={"steps": 100, "seconds": 1800},
)
