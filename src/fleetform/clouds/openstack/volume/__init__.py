"""Boot and data volumes. The mark is in the description: a restored backup overwrites metadata."""
