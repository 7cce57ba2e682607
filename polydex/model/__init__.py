"""Values, schemas, the query tree and its evaluation. Nothing here touches storage or the network."""
