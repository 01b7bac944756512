"""Making workspace tasks of the commits that changed code and tests together."""
