"""Every operation that is served, by name and by `X-Amz-Target`."""

from polydex.api.dynamodb import tables, tags, ttl, updates

OPERATIONS = {
    **tables.OPERATIONS,
    **updates.OPERATIONS,
    **tags.OPERATIONS,
    **ttl.OPERATIONS,
}
TARGETS = {f"DynamoDB_20120810.{name}".encode(): name for name in OPERATIONS}
