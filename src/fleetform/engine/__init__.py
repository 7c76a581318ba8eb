"""Observe, plan and apply, for any cloud."""
