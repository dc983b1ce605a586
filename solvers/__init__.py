"""The shipped solver plugins."""
