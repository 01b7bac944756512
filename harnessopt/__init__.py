"""harnessopt: optimize an agent's harness against eval suites, under a hard cost cap."""

__version__ = "0.2.0"
