"""Puts the loopback guard into every Python process that a test starts."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

# Under its usual name, so that a pytest worker's fixtures see what this guard records.
spec = spec_from_file_location("tests.support.guard", Path(__file__).parent.with_name("guard.py"))
guard = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(guard)
guard.install()
