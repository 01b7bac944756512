"""The real search loop on a simulated agent and proposers, with no model, git or disk."""
