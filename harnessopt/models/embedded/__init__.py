"""Models that run on this machine with no key, on CTranslate2. Their names begin `local/`."""
