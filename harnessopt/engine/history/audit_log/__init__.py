"""`log --verify`: the journal, the seals and the branches, each checked against the others."""
