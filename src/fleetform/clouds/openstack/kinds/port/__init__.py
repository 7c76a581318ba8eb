"""Ports. We make them before their server, so addresses outlive it."""
