"""Limits on a fleet file, all well above real use, so that a slip cannot eat the machine."""

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 40
MAX_VALUES = 500_000
"""Values in one file, with aliases expanded."""
MAX_NODES = 20_000
MAX_TEMPLATE_OUTPUT = 1024 * 1024
MAX_TEMPLATE_STEPS = 500_000
"""Loop turns and calls in one rendering."""
