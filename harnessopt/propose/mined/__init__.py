"""The `mined` proposer, which draws edits from failure traces by rule and calls no model."""
