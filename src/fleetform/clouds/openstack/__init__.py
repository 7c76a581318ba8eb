"""OpenStack: Nova, Neutron, Cinder, Glance and Octavia."""

from fleetform.clouds.provider import Provider

PROVIDER = Provider(
    name="openstack",
    title="OpenStack",
    package=__name__,
    starter_place="# profile: mycloud  # An entry of clouds.yaml. By default, the OS_* variables.",
    starter_defaults=("flavor: m1.small", "image: ubuntu-22.04", "nics: [{network: private}]"),
    server_type="openstack_compute_instance_v2",
)
