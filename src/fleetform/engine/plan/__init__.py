"""Planning: pure functions from a snapshot and the desired resources to a plan."""
