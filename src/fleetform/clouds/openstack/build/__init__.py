"""Translates a topology into OpenStack's resources. It makes no request."""
