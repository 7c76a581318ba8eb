"""The fleet file: reading, checking, expanding to nodes and editing."""
