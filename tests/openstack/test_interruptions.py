"""Changes that take several requests, stopped after each one of them."""

from itertools import count

from tests.openstack.project import ips_of
from tests.support.crash import crashing


def test_a_port_keeps_its_borrowed_address_and_dns_name_wherever_a_change_is_stopped(emulated):
    site, held = emulated.site, emulated.make_floating_ip()
    nic = {"network": "private", "hotplug": True, "dns_name": "www", "ip": "10.10.1.1"}
    floating = {"address": held.floating_ip_address}
    node = emulated.node("vm", network_mode="none", nics=[nic], floating_ip=floating)
    site.apply()
    resource_counts = site.resource_counts()

    for write in count(1):
        nic["ip"], node["generation"] = f"10.10.2.{write}", write
        with crashing(write, "after", lease=False) as crash:
            site.try_apply()
        site.converge()

        port = emulated.port("vm-private")
        assert (port.device_id, port.dns_name) == (emulated.server("vm").id, "www")
        (address,) = emulated.floating_ips("vm-private")
        assert (address.id, {address.fixed_ip_address}) == (held.id, ips_of(port))
        assert ips_of(port) == {nic["ip"]}
        if not crash.happened:
            break

    assert write > 6 and site.resource_counts() == resource_counts
