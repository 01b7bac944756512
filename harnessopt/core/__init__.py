"""What every layer shares: nouns, settings, statistics, errors, files and the journal."""
