"""Whether `mined` should have examples retrieved by meaning."""

from functools import cache

from harnessopt.core.errors import HarnessoptError
from harnessopt.harness.content import ENCODERS, EncoderName
from harnessopt.propose.base import Evidence

_DEFAULT: EncoderName = "all-MiniLM-L6-v2"


def encoder_to_try(evidence: Evidence) -> EncoderName | None:
    """The embedding model to propose, if any.

    It is offered only beside an embedded model, whose user has already agreed to download and run
    models.
    """
    named = evidence.tester and evidence.tester.evaluator.confinement.config.retrieval_model
    wanted = evidence.agent_model.startswith("local/") and not named
    return _DEFAULT if wanted and _is_available(ENCODERS[_DEFAULT]) else None


@cache
def _is_available(name: str) -> bool:
    from harnessopt.models.embedded.encoder import encoder_named  # numpy is slow to import

    try:
        encoder_named(name)
    except HarnessoptError:
        return False
    return True
