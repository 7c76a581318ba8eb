"""Checks what nodes and balancers ask of the fleet's own networks."""

from collections.abc import Mapping

from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.report import Report


def check_networks(fleet: Fleet, nodes: Mapping[str, Node], report: Report) -> None:
    for node in nodes.values():
        for index, nic in enumerate(node.settings.nics):
            for problem in () if nic.network in fleet.networks else nic.borrowing_problems():
                fix = f"{problem.fix} Or declare {nic.network} under networks."
                report.add(problem.summary, problem.cause, fix, node.locate("nics", index))
    if not fleet.networks:
        return
    places = {
        node.locate("nics", index, "subnet"): nic.network
        for node in nodes.values()
        for index, nic in enumerate(node.settings.nics)
        if nic.subnet or any(each.subnet for each in getattr(nic, "fixed_ips", ()))
    }
    for name, balancer in fleet.load_balancers.items():
        if balancer.subnet:
            places[fleet.locate("load_balancers", name, "subnet")] = balancer.network
    for at, network in places.items():
        if network in fleet.networks:
            cause = "The fleet makes that network's subnets, and chooses among them."
            report.add(f"Network {network} takes no subnet", cause, "Remove subnet.", at)
