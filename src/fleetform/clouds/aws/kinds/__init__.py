"""The kinds of resource on AWS. One that is found by way of another comes after it."""

from typing import Any

from fleetform.clouds.aws.kinds.base import AwsKind
from fleetform.clouds.aws.kinds.floating_ip import ElasticIps
from fleetform.clouds.aws.kinds.gateway import Gateways
from fleetform.clouds.aws.kinds.listener import Listeners
from fleetform.clouds.aws.kinds.load_balancer import Balancers
from fleetform.clouds.aws.kinds.member import Members
from fleetform.clouds.aws.kinds.nat import NatAddresses, Nats
from fleetform.clouds.aws.kinds.network import Subnets, Vpcs
from fleetform.clouds.aws.kinds.nic import Nics
from fleetform.clouds.aws.kinds.pool import Pools
from fleetform.clouds.aws.kinds.route_table import RouteTables
from fleetform.clouds.aws.kinds.security_group import SecurityGroups
from fleetform.clouds.aws.kinds.server import Servers
from fleetform.clouds.aws.kinds.server_group import Placements
from fleetform.clouds.aws.kinds.snapshot import Snapshots
from fleetform.clouds.aws.kinds.volume import Volumes

KINDS: tuple[type[AwsKind[Any]], ...] = (
    Vpcs,
    Subnets,
    Gateways,
    NatAddresses,
    Nats,
    RouteTables,
    SecurityGroups,
    Placements,
    Nics,
    ElasticIps,
    Volumes,
    Snapshots,
    Servers,
    Balancers,
    Pools,
    Listeners,
    Members,
)
