"""The long run: python -m tests.simulation COUNT [FIRST_SEED]"""

import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.simulation.story import play
from tests.support import guard

guard.install()
count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
tally, broken = Counter(), []
with tempfile.TemporaryDirectory() as folder:
    for seed in range(first, first + count):
        try:
            tally += play(seed, Path(folder))
        except Exception:
            traceback.print_exc(limit=-2)
            broken.append(seed)
print(f"{count} sequences, {dict(tally)}; broken seeds: {broken}")
sys.exit(bool(broken))
