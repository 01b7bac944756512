"""The nouns, configuration, statistics and errors."""
