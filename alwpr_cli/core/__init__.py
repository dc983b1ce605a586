"""Value types that every layer shares."""
