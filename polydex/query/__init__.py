"""Answering queries: binding, planning, reading each kind of path, and comparing paths."""
