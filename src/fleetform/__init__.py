"""Fleets of virtual machines from one short file."""
