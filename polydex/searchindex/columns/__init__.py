"""Column segments: immutable files of numpy arrays, with a column for each field. They know nothing of queries."""
