"""Setup, Rules and Link, which change an episode and never how it is judged."""
