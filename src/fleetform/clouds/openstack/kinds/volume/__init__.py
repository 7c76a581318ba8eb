"""Boot and data volumes."""
