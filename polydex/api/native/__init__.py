"""The native HTTP API: JSON bodies in, `Database` verbs, JSON out."""
