"""The protocols that a server speaks. Each translates to `Database` calls and holds no engine logic."""
