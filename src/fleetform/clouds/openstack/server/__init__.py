"""Servers: what they are, how they boot, and how they change."""
