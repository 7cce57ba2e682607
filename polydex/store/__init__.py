"""The base table, the catalog and the change log on RocksDB. Only this package imports rocksdict."""
