"""Plain values that every other layer shares."""
