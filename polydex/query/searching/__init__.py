"""The verbs of a search box, `search` and `suggest`. Both are made of ordinary queries."""
