"""Keeping indexes in step with their tables: the change log, its followers and backfills."""
