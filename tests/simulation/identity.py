"""A node keeps its server, zone, addresses, volumes and ports, unless an edit asks otherwise."""

from collections import defaultdict

from tests.simulation.clouds.base import UP

# A change to one of these never needs a new server.
IN_PLACE = {
    *("name", "flavor", "metadata", "tags", "labels", "protect", "power_state", "ignore_changes"),
    *("allow", "security_groups", "volumes", "floating_ip", "imds", "iam_instance_profile"),
    *("service_account", "force_delete", "stop_before_destroy", "vendor_options"),
    *("termination_protection", "deletion_protection"),
}
_PLACE = {"zone", "zone_hints", "nics", "network_mode"}
# The settings whose change may give a node another of these.
DEPENDS_ON = {
    "zone": _PLACE,
    "ips": _PLACE,
    "public": _PLACE | {"floating_ip"},
    "disks": _PLACE | {"volumes"},
    "ports": {"load_balancers"},
}


class Identity:
    def __init__(self):
        self._agreed = {}  # By node, its settings when the fleet last matched the file.
        self._edited = defaultdict(set)  # By node, the settings that have differed since.
        self._held = defaultdict(set)  # By node and sort, all that it has had.
        self._servers = {}
        self.rebuildable = set()  # Nodes whose server may go.

    def expect(self, fleet, flags):
        """Take in a file that is about to be applied."""
        nodes = {} if flags.get("destroy") else fleet.nodes()
        self.rebuildable |= (self._servers.keys() - nodes.keys()) | {*flags.get("replace", ())}
        for key, sort in list(self._held):
            if key not in nodes and (sort != "disks" or flags.get("delete_data")):
                del self._held[key, sort]
        for key, node in nodes.items():
            now = _settings(fleet, node)
            old = self._agreed.setdefault(key, now)
            ignored, was_ignored = {*now["ignore_changes"]}, {*old["ignore_changes"]}
            changed = {name for name in now if now[name] != old[name]}
            self._edited[key] |= changed | ignored | was_ignored
            rebuilding = (changed | was_ignored) - IN_PLACE - {"load_balancers", "parts"}
            rebuilding |= {name for name, _ in now["parts"] - old["parts"]}
            if now.get("spot") and fleet.cloud == "aws":  # It cannot be stopped for a resize.
                rebuilding |= (changed | was_ignored) & {"flavor"}
            if rebuilding - ignored:
                self.rebuildable.add(key)

    def check(self, fleet, sight, theirs, is_destroy):
        for node, id_ in self._servers.items():
            assert id_ in sight.servers or node in self.rebuildable, (
                f"identity: {node} lost its server unasked"
            )
        up = {node: server for node, server in sight.nodes().items() if server.state == UP}
        self._servers = {node: server.id for node, server in up.items()}
        for key, node in ({} if is_destroy else fleet.nodes()).items():
            now = {"ports": {each.port for each in sight.things["listeners"] if each.node == key}}
            if server := up.get(key):
                now |= {"zone": {server.zone}, "ips": server.ips, "public": server.public}
                now["disks"] = server.disks - theirs
            for sort, most in _most(fleet, node).items():
                loose = self._edited[key] | {*node.settings.ignore_changes}
                if most is None or loose & DEPENDS_ON[sort]:
                    self._held.pop((key, sort), None)
                else:
                    self._held[key, sort] |= now.get(sort, set())
                    assert len(self._held[key, sort]) <= most, f"identity: {key} changed its {sort}"
        for (key, sort), held in self._held.items():
            assert sort != "disks" or held <= sight.things["disks"], (
                f"identity: {key} lost a volume"
            )

    def converged(self, fleet):
        for key, node in fleet.nodes().items():
            self._agreed[key] = _settings(fleet, node)
            self._edited[key].clear()
        self.rebuildable.clear()

    def allow(self, setting, nodes):
        """Let a command do what an edit of this setting may."""
        for key in nodes:
            self._edited[key].add(setting)

    def lose_server(self, fleet, key):
        """Only a zone that the file gives is written down apart from the server."""
        self._servers.pop(key, None)
        self.rebuildable.add(key)
        if not (key in fleet.nodes() and fleet.nodes()[key].zone):
            self._held.pop((key, "zone"), None)


def _settings(fleet, node):
    settings = dict(node.settings)
    if (zones := node.group and fleet.groups[node.group].zones) and "zone" not in node.overrides:
        settings["zone"] = sorted(zones)
    del settings["nic_defaults"]  # They have been merged into `nics`.
    # A name that leaves `networks` means somebody else's network from then on.
    settings["nics"] = [(nic, nic.network in fleet.networks) for nic in settings["nics"]]
    settings["parts"] = {*node.user_data_parts}
    return settings | {"load_balancers": fleet.load_balancers}


def _most(fleet, node):
    """Return how many of each sort the file gives a node, or None where they are not kept."""
    settings, balancers = node.settings, fleet.load_balancers.values()
    entries = (entry for balancer in balancers for entry in balancer.per_node.values())
    ips = sum(len(getattr(nic, "fixed_ips", ())) or 1 for nic in settings.nics)
    return {
        "zone": 1,
        "ips": None if getattr(settings, "network_mode", None) else ips,
        "public": None if getattr(settings.floating_ip, "ephemeral", False) else 1,
        "disks": len(settings.volumes),
        "ports": sum(node.key in fleet.targets(entry.targets) for entry in entries),
    }
