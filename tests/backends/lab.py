"""Real OpenStack, as an ordinary member of a project that other tests use too."""

from functools import cached_property
from typing import ClassVar

import openstack

from fleetform import Timing
from tests.backends import openstack as sandbox


class Backend(sandbox.Backend):
    head: ClassVar = {"profile": "lab"}
    timing = Timing(wait=400, poll=1, poll_limit=3, settle=2)
    sandbox = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    @cached_property
    def sdk(self):
        return openstack.connect("lab")

    def is_relevant(self, fleet, raw):
        return fleet in str(raw)
