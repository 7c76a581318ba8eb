"""Limits on a fleet file, all well above real use, so that a slip cannot eat the machine."""

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 40
MAX_VALUES = 500_000
"""Values in one file, with aliases expanded."""
MAX_NODES = 20_000
MAX_NODE_FILES = 50
"""The entries of one node's `files`."""
MAX_NODE_FILE_BYTES = 1024 * 1024

MAX_TEMPLATE_TOKENS = 40_000
"""Names, signs and stretches of text in one template."""
MAX_TEMPLATE_OUTPUT = 1024 * 1024
MAX_TEMPLATE_VALUE = 16 * 1024 * 1024
"""The weight of a list or map that a template makes. A list of MAX_NODES peers fits."""

# All the templates of a fleet share these two.
MAX_TEMPLATE_STEPS = 500_000
"""Loop turns and calls. A long turn, or a call that reads much, counts as several."""
MAX_TEMPLATE_BYTES = 80 * 1024 * 1024
"""Of all the values that they make, whether kept or not."""

FREE_TEMPLATE_STEPS = 100
FREE_TEMPLATE_STEPS_PER_PEER = 300
"""What a rendering may do before it draws on the shared limits, so that large fleets load."""
