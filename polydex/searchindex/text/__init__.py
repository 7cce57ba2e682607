"""The text of a search index, in one tantivy index for all its shards. It ranks, and finds phrases and near words."""
