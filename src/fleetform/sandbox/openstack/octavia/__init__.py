"""Octavia. Importing a module adds its routes."""
