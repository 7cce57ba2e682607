"""The change log through Kafka: the relay, its readers, and read nodes."""
