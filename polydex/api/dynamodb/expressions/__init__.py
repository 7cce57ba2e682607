"""The expression language: one tree, made by the parser or from the legacy parameters, and what it does to items."""
