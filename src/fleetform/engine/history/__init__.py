"""What the fleet's history in the cloud says about a run's files. apply/journal.py writes it."""
