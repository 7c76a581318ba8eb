"""The sorts of OpenStack cloud that the sandbox can imitate."""

from fleetform.sandbox import Variant

VARIANTS = {
    "provider-only": Variant("No routers, and so no floating IPs.", lacks=("floating_ip",)),
    "no-security-groups": Variant(
        "Neutron has no security groups.", lacks=("allow", "security_groups")
    ),
    "routed": Variant("A port gets its address once its server has a host."),
    "shared-network": Variant(
        "The networks are another project's, so members may not choose addresses or MACs.",
        lacks=("ip", "mac"),
    ),
    "default-rules": Variant("Each new security group lets in SSH from anywhere."),
    "soft-delete": Variant("A deleted server keeps its ports and volumes until it is forced out."),
    "ovn": Variant("Octavia has only the OVN provider.", lacks=("http",)),
    "old-release": Variant(
        "Nova 2.53, Cinder 3.44, and an Octavia that refuses allowed_cidrs in a new balancer.",
        settings={"nova_microversion": "2.53"},
    ),
    "minimal": Variant(
        "No Cinder and no Octavia.", lacks=("volumes", "boot_volume", "load_balancers")
    ),
}
