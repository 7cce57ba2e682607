"""How well and how quickly `search` finds real text, beside OpenSearch."""
