"""Every operation that is served, by name and by `X-Amz-Target`."""

from typing import Any

from polydex.api.dynamodb import (
    item_batches,
    item_queries,
    item_transactions,
    items,
    streams,
    tables,
    tags,
    ttl,
    updates,
)
from polydex.api.dynamodb.operations import Operation

_SERVICES = {
    "DynamoDB_20120810": (tables, updates, tags, ttl, items, item_batches, item_transactions, item_queries),
    "DynamoDBStreams_20120810": (streams,),
}

OPERATIONS: dict[str, Operation[Any]] = {
    name: operation
    for modules in _SERVICES.values()
    for module in modules
    for name, operation in module.OPERATIONS.items()
}
TARGETS = {
    f"{service}.{name}".encode(): name
    for service, modules in _SERVICES.items()
    for module in modules
    for name in module.OPERATIONS
}
