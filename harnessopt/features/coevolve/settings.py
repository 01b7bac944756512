"""The sections of `harness.yaml` for `rig` and `coevolve`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from harnessopt.core.settings import Few, OneOf, Paths, Settings, all_on, on_or_off

FOLDER = "coevolution"  # beside harness.yaml; it holds all that the other sides write
# In the order in which they move.
SIDES = ("rigging", "user", "new_tasks", "critic", "team", "feedback", "curriculum", "mechanism")
Switch = Annotated[Literal["on", "off", "plateau"], BeforeValidator(on_or_off)]
side_named = OneOf("side", SIDES)
Sides = Annotated[dict[Annotated[str, AfterValidator(side_named)], Switch], BeforeValidator(all_on)]
Writer = Literal["auto", "model", "mined"]
Share = Annotated[float, Field(ge=0, le=1)]


class RigConfig(Settings):
    tasks: Annotated[int, Field(ge=1, le=1000)] = 4  # in a round
    rollouts: Few = 5
    fresh: Few = 5
    attempts: Few = 5
    band: tuple[Share, Share] = (0.3, 0.7)
    temperature: Annotated[float, Field(gt=0, le=2)] = 0.7

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        low, high = self.band
        if not any(low <= passed / self.fresh <= high for passed in range(1, self.fresh + 1)):
            raise ValueError(
                f"no pass rate of {self.fresh} fresh rollouts lies in the band {low:g} to {high:g}"
            )
        return self


class MechanismConfig(Settings):
    tune: Paths = ["."]  # harness directories
    check: Paths = []
    repeats: Few = 5
    rounds: Few = 2  # of each search that is measured


class CoevolveConfig(Settings):
    sides: Sides | None = None  # by default, those that suit the suites
    edits: Annotated[int, Field(ge=0, le=100)] = 3  # the harness's rounds of edits in each round
    patience: Few = 1  # so many rounds that keep no edit are a plateau
    on_alarm: Literal["pause", "rollback"] = "pause"
    writer: Writer = "auto"
    labels: str | None = None
    mechanism: MechanismConfig = MechanismConfig()
