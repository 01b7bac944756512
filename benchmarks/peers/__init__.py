"""harnessopt beside GEPA and DSPy, on one model and one meter. See docs/benchmarks.md."""
