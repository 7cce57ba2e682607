"""Polydex beside OpenSearch, PostgreSQL and dynalite, on loopback."""
