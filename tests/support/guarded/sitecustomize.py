"""Puts the loopback guard into every Python process that a test starts."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).parent.with_name("guard.py")))["install"]()
