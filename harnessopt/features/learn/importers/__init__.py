"""Other programs' logs, read into one shape. `reading.read_trace` is the way in."""
