"""The `command` proposer: the user's own program edits a sandboxed copy of the harness."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harnessopt.core.errors import Unscored
from harnessopt.core.files import scratch_folder
from harnessopt.core.nouns import Edit
from harnessopt.core.text import one_line
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Evidence, ProposerBroke, failure_of
from harnessopt.propose.exchange import REPLY, edit_in, explained, write_evidence
from harnessopt.runtimes.gateway.server import Gateway
from harnessopt.runtimes.shell_command import CLIENT_SETTINGS
from harnessopt.sandbox.base import Grants, Sandbox, run_sandboxed
from harnessopt.sandbox.process import Finished


class Command:
    """Runs a shell command as a proposer. With `gateway`, it can call the proposer's model."""

    name = "command"

    def __init__(
        self, command: str, sandbox: Sandbox, grants: Grants, gateway: bool = False
    ) -> None:
        self._command, self._sandbox, self._grants = command, sandbox, grants
        self._gateway = gateway

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        with scratch_folder() as scratch:
            copy, traces, replies = (scratch / name for name in ("harness", "evidence", "reply"))
            replies.mkdir()
            evidence.harness.write_to(copy)
            write_evidence(evidence, traces)
            try:
                finished = self._run(copy, traces, replies, meter)
            except Unscored as error:
                raise failure_of(error) from None
            if finished.failure:
                meter.budget.seconds_left()  # raises if it was the cap that ended it
                raise ProposerBroke(f"the command failed: {finished.failure}")
            if not (edit := edit_in(copy, replies, evidence)):
                return None
        said = one_line(finished.stdout[-2000:], 600)
        if said and not edit.reason:  # the user's own words, which need no subject from us
            return replace(edit, reason=said)
        return explained(edit, evidence, said or f"Made by `{one_line(self._command, 60)}`")

    def _run(self, copy: Path, traces: Path, replies: Path, meter: Meter) -> Finished:
        given, stopping = self._grants, _Stopping(meter)
        seconds = min(given.limits.seconds, meter.budget.seconds_left())
        grants = replace(
            given,
            read=(*given.read, traces),
            write=(*given.write, replies),
            env={
                **given.env,
                "HARNESSOPT_EVIDENCE": str(traces),
                "HARNESSOPT_REPLY": str(replies / REPLY),
            },
            limits=replace(given.limits, seconds=seconds),
        )
        with ExitStack() as stack:
            if self._gateway and "proposer" in meter.models:
                stopping.gateway = gateway = stack.enter_context(Gateway(meter, role="proposer"))
                env = {**CLIENT_SETTINGS, **gateway.env, **grants.env}
                grants = replace(grants, env=env, ports=(gateway.port,))
            finished = run_sandboxed(self._sandbox, self._command, copy, grants, stopping)
            stopping.is_set()
            return finished


@dataclass
class _Stopping:
    """Tells the sandbox when to stop the command, and raises what stopped the gateway."""

    meter: Meter
    gateway: Gateway | None = None

    def is_set(self) -> bool:
        if self.gateway:
            self.gateway.raise_if_stopped()
        return self.meter.budget.stopping.is_set()
