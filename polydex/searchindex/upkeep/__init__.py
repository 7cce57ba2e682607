"""Keeps a search index up to date: takes changes in, commits them to disk, and merges segments."""
