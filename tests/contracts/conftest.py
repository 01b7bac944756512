from contextlib import closing

import pytest

from harnessopt.core.config import Caps, ModelConfig
from harnessopt.core.journal.store import IN_MEMORY, Journal
from harnessopt.models.budget import Budget
from harnessopt.models.hosted.model import HostedModel
from harnessopt.models.meter import Meter
from tests.support.scripted import PRICE


@pytest.fixture
def meter_under(server):
    """Makes a meter with these caps, whose agent and judge are the scripted server."""
    model = HostedModel(ModelConfig(name="openai/m", api_base=server.url, price=PRICE), 512)
    with closing(Journal(IN_MEMORY)) as journal, closing(model):
        models = {"agent": model, "judge": model}
        yield lambda **caps: Meter(models, Budget(Caps(**caps), journal, "r1"), "contract")
