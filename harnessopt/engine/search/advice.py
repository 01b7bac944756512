"""What would let a small suite show more. docs/small-suites.md has the figures behind it."""

FOLDS = 4
_FEW, _FEW_FOR_NOISE = 30, 100  # validation tasks
_FEWEST_ROWS = 20  # below this a fold is too small to learn from
_WORTHWHILE = 1.5  # times as many judges


def folds_may_help(train: int, validation: int) -> bool:
    """By the sizes alone, which cost nothing to find."""
    rows = train + validation
    enough = rows * (FOLDS - 1) // FOLDS >= validation * _WORTHWHILE
    return validation < _FEW and rows >= _FEWEST_ROWS and enough


def on_folds(judges: int, usual: int) -> list[str]:
    advice = (
        f"With `small_suite: {{folds: {FOLDS}}}` in harness.yaml, up to {judges} tasks would judge "
        f"each edit in place of {usual}, and fewer would teach it."
    )
    return [advice] * (judges >= usual * _WORTHWHILE)


def on_trials(trials: int, validation: int, deterministic: bool, rescored: int) -> str | None:
    """`rescored` tasks got another score when the unchanged harness ran again."""
    if deterministic and trials > 1:
        return (
            f"The model gave the same replies twice, so `trials: {trials}` may be paying "
            "for copies. If it always does, `trials: 1` shows as much."
        )
    if rescored and trials == 1 and validation < _FEW_FOR_NOISE:
        return (
            f"The model is noisy: {rescored} task(s) scored differently on a second try. In a "
            "new run, `trials: 3` in harness.yaml would let the gate see smaller gains, for "
            "three times its rollouts."
        )
    return None
