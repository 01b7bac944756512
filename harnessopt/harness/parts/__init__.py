"""Components that are one string in a Python, YAML or JSON file."""
