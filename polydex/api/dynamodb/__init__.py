"""The DynamoDB and DynamoDB Streams protocols, translated to calls on `Database`."""
