"""The page: one run, told in a single HTML file, and the server that keeps it live."""
