"""Choosing a path. A query, the catalog and statistics go in, and plans come out; no row is read."""
