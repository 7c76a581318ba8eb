"""One package for each cloud, and what they share. `PROVIDERS` is the only list of clouds."""

from fleetform.clouds import aws, gcp, openstack

# The first is the default, where a command has one.
PROVIDERS = {each.name: each for each in (openstack.PROVIDER, aws.PROVIDER, gcp.PROVIDER)}
