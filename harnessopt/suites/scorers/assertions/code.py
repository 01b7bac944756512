"""JavaScript and Python from an eval file. It runs in a sandbox with no network, or not at all."""

import json
import math
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard

from harnessopt.core.errors import HarnessoptError, Unscored
from harnessopt.core.files import read_bytes, scratch_folder
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.text import one_line
from harnessopt.envs.workspace.folder import Entry, Folder
from harnessopt.models.meter import Meter
from harnessopt.sandbox.base import Grants, Sandbox, run_sandboxed
from harnessopt.sandbox.choose import choose_sandbox
from harnessopt.sandbox.process import Limits

LANGUAGES = {"javascript": (".js", ".cjs", ".mjs"), "python": (".py",)}
Code = dict[str, str]  # its language, and either its text or its file and function
_SECONDS = 60
_IMPORTS = re.compile(r"""(?m)["'](\.\.?/[^"'\n]+)["']|^\s*(?:from|import)\s+(\w+)""")

# Each reads its job on stdin, and prints a last line with the value, what the code raised on this
# output, or why it is broken for any.
_PYTHON = """
import json, os, runpy, sys, textwrap
job = json.load(sys.stdin)
try:
    if "file" in job:
        sys.path.insert(0, os.path.abspath(os.path.dirname(job["file"])))
        call = runpy.run_path(job["file"])[job["function"]]
    else:
        body = job["text"] if "\\n" in job["text"] else "return " + job["text"]
        exec("def call(output, context):\\n" + textwrap.indent(body, "    "), names := {"json": json})
        call = names["call"]
    try:
        result = {"value": call(job["output"], job["context"])}
    except (ImportError, OSError):
        raise
    except Exception as error:
        result = {"raised": repr(error)}
except Exception as error:
    result = {"broken": repr(error)}
print("\\n" + json.dumps(result, default=lambda x: x.item() if hasattr(x, "item") else vars(x)))
"""  # noqa: E501
_JAVASCRIPT = """
const job = JSON.parse(require("fs").readFileSync(0, "utf8"));
async function load() {
  if (job.file) {
    const loaded = await import(require("url").pathToFileURL(job.file));
    const main = loaded.default ?? {};
    const call = job.function ? loaded[job.function] ?? main[job.function] : main.default ?? main;
    if (typeof call !== "function") throw new Error(job.file + " exports no such function");
    return call;
  }
  const make = (body) => new Function("output", "context", body);
  if (job.text.includes("\\n")) return make(job.text);
  const text = job.text.replace(/;+\\s*$/, "");
  // After declarations, the last statement is the value.
  for (let cut = text.length; /^(const|let|var)\\s/.test(text) && cut > 0; ) {
    cut = text.lastIndexOf(";", cut - 1);
    try { return make(text.slice(0, cut + 1) + "return " + text.slice(cut + 1)); } catch {}
  }
  return make("return " + text);
}
load().then(async (call) => {
  try { return { value: await call(job.output, job.context) }; } catch (error) {
    const lacking = error?.syscall || /MODULE_NOT_FOUND/.test(error?.code);
    if (lacking || /fetch failed/.test(error)) throw error;
    return { raised: String(error) };
  }
}).catch((error) => ({ broken: String(error) }))
  .then((result) => console.log("\\n" + JSON.stringify(result)));
"""


class Graders:
    """The code of one eval file, whose folder is `base`."""

    def __init__(self, base: Path, backend: str = "auto") -> None:
        self._base, self._backend = base, backend
        self._sources: dict[Path, bytes] = {}

    @property
    def files(self) -> list[Path]:
        return list(self._sources)

    def add(self, path: Path) -> None:
        """Remember a file and the modules beside it that it imports, without running any."""
        if path in self._sources:
            return
        self._sources[path] = source = read_bytes(path, 8 * MEGABYTE)
        for relative, module in _IMPORTS.findall(source.decode("utf-8", "replace")):
            for suffix in ("", ".js", ".cjs", ".py"):
                other = Path(os.path.normpath(path.parent / f"{relative or module}{suffix}"))
                if other.suffix in (".js", ".cjs", ".mjs", ".py") and os.path.isfile(other):
                    self.add(other)

    def obstacle(self, language: str) -> str | None:
        if language == "javascript" and not self._node:
            return "javascript assertions, since `node` is not on PATH"
        return None if self._sandbox else f"{language} assertions, since no sandbox works here"

    @cached_property
    def _node(self) -> Path | None:
        return Path(found).resolve() if (found := shutil.which("node")) else None

    @cached_property
    def _sandbox(self) -> Sandbox | None:
        with suppress(HarnessoptError):
            return choose_sandbox(self._backend)
        return None

    def run(self, code: Code, output: Any, context: Any, meter: Meter) -> tuple[Any, str | None]:
        """What it returned, or what it raised. Raises `Unscored` if it cannot run at all."""
        language, job = code["language"], {**code, "output": output, "context": context}
        if not self._sandbox or self.obstacle(language):
            raise Unscored(f"cannot run {self.obstacle(language)}")
        line = [sys.executable, "-c", _PYTHON]
        read: tuple[Path, ...] = ()
        if self._node and language == "javascript":
            line, read = [str(self._node), "-e", _JAVASCRIPT], (self._node,)
        limits = Limits(min(_SECONDS, meter.budget.seconds_left()))
        with scratch_folder() as folder:
            if "file" in code:
                copies = {str(path)[1:]: Entry(data) for path, data in self._sources.items()}
                Folder(folder).lay(copies)
                job["file"] = os.path.normpath(self._base / code["file"])[1:]
            grants = Grants(read, private=(self._base,), limits=limits)
            given, stopping = json.dumps(job).encode(), meter.budget.stopping
            done = run_sandboxed(self._sandbox, shlex.join(line), folder, grants, stopping, given)
        meter.budget.seconds_left()  # raises if it was the cap that ended it
        try:
            result = dict(json.loads(done.stdout.strip().rpartition("\n")[2]))
        except (ValueError, TypeError, RecursionError):
            result = {"broken": done.failure or "it ended early"}
        if "broken" in result:
            raise Unscored(f"a {language} assertion cannot run: {str(result['broken'])[:400]}")
        return result.get("value"), result.get("raised") and one_line(str(result["raised"]), 300)


def code_result(returned: Any, threshold: float | None, language: str) -> tuple[bool, float, str]:
    """Whether it passed, its score and its reason. Raises ValueError if it is no result."""
    if language == "python":
        returned = _from_python(returned)
    if isinstance(returned, bool):
        return returned, float(returned), ""
    if _is_score(returned):
        passed = returned > 0 if threshold is None else returned >= threshold
        return passed, returned, f"it gave {returned:g}"
    if isinstance(returned, dict):
        said, score, reason = map(returned.get, ("pass", "score", "reason"))
        if isinstance(said, bool) and _is_score(score) and isinstance(reason, str):
            enough = threshold is None or language != "python" or score >= threshold
            return said and enough, score, reason
    raise ValueError(
        f"gave {one_line(repr(returned), 100)}, not a boolean, a number or {{pass, score, reason}}"
    )


def _is_score(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def _from_python(returned: Any) -> Any:
    """Python may also give its result as text, and spell `pass` as `pass_`."""
    if isinstance(returned, str):
        if number := re.match(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", returned):
            return float(number[0])
        with suppress(ValueError, RecursionError):
            returned = json.loads(returned if returned.startswith("{") else returned.lower())
    return {"pass": returned.get("pass_"), **returned} if isinstance(returned, dict) else returned
