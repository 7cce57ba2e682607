"""Search indexes on tantivy. Only this package imports it."""
