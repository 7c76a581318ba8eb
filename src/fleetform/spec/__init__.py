"""The fleet file: reading, checking, expanding to nodes and editing.

`loader` runs these steps, each of which adds its problems to one `report`:

    source, parse      bytes -> text -> a `tree` that knows each value's place
    overlay            several files -> one tree, with {file:} and {env:} read
    members            groups -> which nodes there are, and in which zones
    shape              settings checked against `settings/`, and `templates` rendered
    clashes, balancers checks that span nodes

The result is a `fleet` of `node`s. `edit` changes a file, and `schema` describes one.
"""

from fleetform.spec.fleet import Fleet
from fleetform.spec.loader import load
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import LoadBalancer
from fleetform.spec.settings.layout import Group, Probe, Rollout

__all__ = ["Fleet", "Group", "LoadBalancer", "Node", "Probe", "Rollout", "load"]
