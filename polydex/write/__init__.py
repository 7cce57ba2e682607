"""The one write path: conditions, updates, local index upkeep, the log append and the group commit."""
