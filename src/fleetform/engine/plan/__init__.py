"""Planning: pure functions from an observation and the desired resources to a plan."""
