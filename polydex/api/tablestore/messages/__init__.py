"""The protobuf schema: the union of the SDKs' fields, by number. Names never travel, so equal shapes share a class."""
