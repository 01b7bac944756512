"""Plugins that the mined proposer copies into a harness. They run there, and not here."""
