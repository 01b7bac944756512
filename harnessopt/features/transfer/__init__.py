"""`transfer`: measuring a gain on other models and suites, and exporting to other runtimes."""
