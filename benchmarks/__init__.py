"""Benchmarks. Run one from the checkout, as `python -m benchmarks.lookup`, with nothing else running."""
