"""The protocols that agents speak: each reads a request into chat form, and writes its answer."""
