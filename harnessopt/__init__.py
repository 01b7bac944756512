"""harnessopt: optimize an agent's harness against eval suites, under a hard cost cap."""
# ruff: noqa: F822

# The names of `harnessopt.api` are fetched on first use; `__init__.pyi` gives their types.
from importlib import import_module
from types import ModuleType

__version__ = "0.4.0"
__all__ = [
    "Candidate",
    "Effect",
    "Evaluation",
    "Harness",
    "HarnessoptError",
    "InputError",
    "Model",
    "ModelError",
    "Optimization",
    "Progress",
    "SealedTest",
    "Skill",
    "TaskResult",
    "UnmeteredWarning",
    "aevaluate",
    "aoptimize",
    "connect",
    "evaluate",
    "load",
    "optimize",
]


def __getattr__(name):
    if name in __all__:
        return getattr(import_module("harnessopt.api"), name)
    raise AttributeError(f"module 'harnessopt' has no attribute '{name}'")


def __dir__():
    return sorted({*globals(), *__all__})


class _AlsoTheFunction(ModuleType):
    """`evaluate` names a subpackage too, and importing that would replace a plain function."""

    @property
    def __wrapped__(self):  # for `inspect.signature`
        return import_module("harnessopt.api").evaluate

    def __call__(self, *arguments, **options):
        return self.__wrapped__(*arguments, **options)

    def __reduce__(self):  # a process pool can take a function, and no module
        return import_module, (self.__name__,)


import_module("harnessopt.evaluate").__class__ = _AlsoTheFunction
