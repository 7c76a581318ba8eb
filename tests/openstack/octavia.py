"""A fleet's balancer, as openstacksdk's own resource classes show it."""


def declare(site, **settings):
    """Give the fleet one balancer, and return its settings for the test to edit."""
    place = {} if "subnet" in settings else {"network": "private"}
    site.file["load_balancers"] = {"gateway": place | settings}
    return site.file["load_balancers"]["gateway"]


def idle(listener):
    assert listener.timeout_client_data == listener.timeout_member_data
    return listener.timeout_client_data / 1000


class Octavia:
    def __init__(self, site):
        self.site, self.sdk = site, site.backend.sdk
        self.api = self.sdk.load_balancer

    def balancer(self):
        [balancer] = self.api.load_balancers(name=f"{self.site.name}-gateway")
        return balancer

    def listener(self, port):
        listeners = self.api.listeners(load_balancer_id=self.balancer().id)
        [listener] = (each for each in listeners if each.protocol_port == port)
        return listener

    def members(self, listener):
        return list(self.api.members(listener.default_pool_id))

    def monitor(self, listener):
        pool = self.api.get_pool(listener.default_pool_id)
        return self.api.get_health_monitor(pool.health_monitor_id)

    def forwards(self):
        return self.site.backend.forwards(self.site.name)

    def public_address(self):
        ips = self.sdk.network.ips(port_id=self.balancer().vip_port_id)
        return next((ip.floating_ip_address for ip in ips), None)

    def address(self, node, nic):
        [port] = self.sdk.network.ports(name=f"{self.site.name}-{node}-{nic}")
        return port.fixed_ips[0]

    def everything(self):
        api = self.api
        parts = [*api.load_balancers(), *api.listeners(), *api.pools(), *api.health_monitors()]
        parts += [member for pool in api.pools() for member in api.members(pool)]
        return str([(part.name, part.get("description")) for part in parts])

    def add_member(self, pool, **settings):
        return self._settled(self.api.create_member(pool, **({"protocol_port": 80} | settings)))

    def add_listener(self, port):
        place = {"load_balancer_id": self.balancer().id, "protocol_port": port}
        return self._settled(self.api.create_listener(protocol="TCP", **place))

    def _settled(self, part):
        self.site.backend.await_balancers(self.site.name)
        return part
