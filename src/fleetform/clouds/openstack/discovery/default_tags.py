"""Finds the `default_tags` that a marked fleet was given."""

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.engine.observation import View


def discover_default_tags(view: View[Catalog]) -> dict[str, str]:
    """They are the tags KEY=VALUE that the fleet put on every port, if every server has KEY."""

    def on_every(kind: str, name: str) -> set[str]:
        owner, chosen = view.owner, [f for a, f in view.live.items() if a.kind == kind]
        each = [{*owner.own_items(f, name)} - {*owner.noted_secrets(f)} for f in chosen]
        return set.intersection(*each) if each else set()

    keys = on_every("server", "metadata")
    tags = (tag.partition("=") for tag in sorted(on_every("port", "tags")))
    return {key: value for key, sign, value in tags if sign and key in keys}
