"""Talks to Compute's REST API."""
