"""The connection to OpenStack: signing in, and sending requests to its services."""
