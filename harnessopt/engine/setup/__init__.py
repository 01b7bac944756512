"""Making a harness and its suites, and checking them: `init`, `check`, `schema` and `suite`."""
