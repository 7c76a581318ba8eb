"""Whether a packet gets in, by Google's order of precedence among the project's rules."""

from ipaddress import ip_address, ip_network

# What Google gives the network `default`.
DEFAULT_RULES = {
    "default-allow-internal": ("10.128.0.0/9", {"IPProtocol": "all"}),
    "default-allow-ssh": ("0.0.0.0/0", {"IPProtocol": "tcp", "ports": ["22"]}),
}


def add_default_rules(site):
    site.defaults["nics"] = [{"network": "default"}]
    for name, (source, allowed) in DEFAULT_RULES.items():
        body = {"name": name, "priority": 65534, "sourceRanges": [source], "allowed": [allowed]}
        site.backend.google.call("firewalls.insert", body=body)


def gets_in(site, source, node, port, to=None, protocol="tcp"):
    """`source` is a node or an address. `to` is the destination, by default the node's own."""
    instances = site.backend.instances()
    target, sender = instances[f"demo-{node}"], instances.get(f"demo-{source}")
    nic = target["networkInterfaces"][0]
    origin = sender["networkInterfaces"][0]["networkIP"] if sender else source

    def within(ip, ranges):
        return any(ip_address(ip) in ip_network(cidr) for cidr in ranges)

    def bears(instance, tags):
        return bool(instance and {*instance["tags"].get("items", ())} & {*tags})

    def covers(entry):
        spans = [span.split("-") for span in entry.get("ports") or ["0-65535"]]
        is_port = any(int(span[0]) <= port <= int(span[-1]) for span in spans)
        return entry["IPProtocol"] in ("all", protocol) and is_port

    verdicts = [
        (rule["priority"], "allowed" in rule)
        for rule in site.backend.google.all("firewalls.list")
        if rule["network"] == nic["network"] and not rule["disabled"]
        if "targetTags" not in rule or bears(target, rule["targetTags"])
        if within(origin, rule.get("sourceRanges", ())) or bears(sender, rule.get("sourceTags", ()))
        if within(to or nic["networkIP"], rule.get("destinationRanges", ["0.0.0.0/0"]))
        if any(map(covers, rule.get("allowed") or rule["denied"]))
    ]
    return min(verdicts, default=(65535, False))[1]
