"""Applying: the lease, and carrying out a plan's steps through a cloud's kinds."""
