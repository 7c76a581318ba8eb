"""The long run: python -m tests.simulation COUNT [FIRST_SEED [CLOUD...]]

The clouds take turns, by seed. To play one sequence again, give 1, its seed and its cloud.
"""

import gc
import sys
import time
import traceback
from collections import Counter

from tests.simulation.machine import CLOUDS
from tests.simulation.story import play
from tests.support import guard

guard.isolate_environment()
guard.install()
gc.set_threshold(50_000)  # The collector would spend its time on the SDKs' models.
count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
clouds = sys.argv[3:] or CLOUDS
tally, broken = Counter(), []
for seed in range(first, first + count):
    cloud, began = clouds[seed % len(clouds)], time.process_time()
    try:
        tally += play(cloud, seed)
    except Exception as error:
        traceback.print_exc(limit=0 if isinstance(error, AssertionError) else -3)
        broken.append(f"{seed} {cloud}")
    else:
        print(f"{seed} {cloud} holds ({time.process_time() - began:.1f} s of CPU)", flush=True)
print(f"{count} sequences, {dict(tally)}; broken: {broken}")
sys.exit(bool(broken))
