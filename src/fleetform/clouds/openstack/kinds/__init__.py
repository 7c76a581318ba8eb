"""The kinds of resource that a fleet has on OpenStack."""

from typing import Any

from fleetform.clouds.openstack.kinds.base import OpenStackKind
from fleetform.clouds.openstack.kinds.floating_ip import FloatingIps
from fleetform.clouds.openstack.kinds.health_check import HealthChecks
from fleetform.clouds.openstack.kinds.listener import Listeners
from fleetform.clouds.openstack.kinds.load_balancer import LoadBalancers
from fleetform.clouds.openstack.kinds.member import Members
from fleetform.clouds.openstack.kinds.network import Networks, Subnets
from fleetform.clouds.openstack.kinds.pool import Pools
from fleetform.clouds.openstack.kinds.port.kind import Ports
from fleetform.clouds.openstack.kinds.router import Routers
from fleetform.clouds.openstack.kinds.security_group import SecurityGroups
from fleetform.clouds.openstack.kinds.server.kind import Servers
from fleetform.clouds.openstack.kinds.server_group import ServerGroups
from fleetform.clouds.openstack.kinds.snapshot import Snapshots
from fleetform.clouds.openstack.kinds.volume.kind import BootVolumes, Volumes

# Each may refer to those before it.
KINDS: tuple[type[OpenStackKind[Any]], ...] = (
    Networks,
    Subnets,
    Routers,
    SecurityGroups,
    ServerGroups,
    Ports,
    Volumes,
    BootVolumes,
    Snapshots,
    LoadBalancers,
    Pools,
    Listeners,
    HealthChecks,
    Members,
    FloatingIps,
    Servers,
)
