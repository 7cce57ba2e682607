"""Local and global secondary indexes: sorted entries in the same store as the table."""
