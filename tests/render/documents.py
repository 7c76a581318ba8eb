"""Small plan, status and output documents, in the shapes that the API returns."""

from collections import Counter

TARGET = {
    "cloud": "openstack",
    "account": "ada",
    "project": "shop",
    "region": "north",
    "sandbox": False,
}
# Terminal escapes, a line break, a direction mark, and the syntax of each format that we write.
NASTY = (
    "\x1b[2J\x1b]0;x\x07\n\u202e[bold red]b[/] :smile: ```</text><script>\"'&{{ 7*7 }}%%{init}%%|]"
)


def field(name, old, new, forces=False):
    return {"name": name, "old": old, "new": new, "forces_replacement": forces}


def change(action, address, *fields, reason=None, loses=None, disrupts=False, shared=False):
    node, role = (None, address) if shared else address.split("/", 1)
    usual = {"create": "missing", "delete": "not in the file"}
    return {
        "action": action,
        "kind": role.split("/")[0],
        "node": node,
        "address": address,
        "reason": reason or usual.get(action, f"{', '.join(f['name'] for f in fields)} changed"),
        "id": None,
        "fields": list(fields),
        "loses": loses,
        "effect": "loses" if loses else "interrupts" if disrupts else "none",
    }


def plan(*changes, **rest):
    counts = Counter(each["action"] for each in changes)
    return {
        "fleet": "cluster",
        "target": TARGET,
        "new_fleet": False,
        "destroy": False,
        "changes": list(changes),
        "summary": {action: counts[action] for action in ("create", "update", "replace", "delete")},
        "rolls": [],
        "operations": {},
        "retained": [],
        "quotas": [],
        "notes": [],
    } | rest


def node(key, action=None, **rest):
    drift = [{"action": action, "kind": "server", "address": f"{key}/server", "reason": "why"}]
    return {
        "name": f"cluster-{key}",
        "group": key.rpartition("-")[0] or None,
        "state": "running",
        "fault": None,
        "zone": "nova",
        "instance_id": f"id-{key}",
        "networks": ["private"],
        "private_ips": ["10.0.0.5"],
        "floating_ips": [],
        "lb_ports": {},
        "drift": drift if action else [],
    } | rest


def status(nodes, **rest):
    return {
        "fleet": "cluster",
        "target": TARGET,
        "nodes": nodes,
        "load_balancers": {},
        "drift": [],
        "retained": [],
        "rolling": [],
        "lease": None,
        "problems": [],
    } | rest


def text(lines):
    return "\n".join(line.plain for line in lines)
