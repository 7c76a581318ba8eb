"""The fleet's history in the cloud: what a run records there, and what it refuses because of it."""
