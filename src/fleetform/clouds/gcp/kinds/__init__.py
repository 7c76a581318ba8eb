"""The kinds of resource that a fleet is made of on Google Cloud."""

from typing import Any

from fleetform.clouds.gcp.kinds.backend import Backends
from fleetform.clouds.gcp.kinds.base import GoogleKind
from fleetform.clouds.gcp.kinds.boot_volume import BootVolumes
from fleetform.clouds.gcp.kinds.endpoint_group import EndpointGroups
from fleetform.clouds.gcp.kinds.firewall import Firewalls
from fleetform.clouds.gcp.kinds.floating_ip import FloatingIps
from fleetform.clouds.gcp.kinds.health_check import HealthChecks
from fleetform.clouds.gcp.kinds.listener import Listeners
from fleetform.clouds.gcp.kinds.load_balancer import Balancers
from fleetform.clouds.gcp.kinds.member import Members
from fleetform.clouds.gcp.kinds.network import Networks, Routers, Subnets
from fleetform.clouds.gcp.kinds.private_ip import PrivateIps
from fleetform.clouds.gcp.kinds.proxy import Proxies
from fleetform.clouds.gcp.kinds.server.kind import Servers
from fleetform.clouds.gcp.kinds.server_group import ServerGroups
from fleetform.clouds.gcp.kinds.snapshot import Snapshots
from fleetform.clouds.gcp.kinds.volume import Volumes

# Each comes after the kinds that it refers to.
KINDS: tuple[type[GoogleKind[Any]], ...] = (
    Networks,
    Subnets,
    Routers,
    PrivateIps,
    FloatingIps,
    Balancers,
    Volumes,
    Snapshots,
    BootVolumes,
    Firewalls,
    ServerGroups,
    Servers,
    HealthChecks,
    EndpointGroups,
    Backends,
    Proxies,
    Listeners,
    Members,
)
