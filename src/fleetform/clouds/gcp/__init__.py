"""Google Compute Engine, over plain REST: its generated client takes seconds to import."""
