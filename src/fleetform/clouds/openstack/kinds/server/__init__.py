"""Servers. The mark is in the metadata."""
