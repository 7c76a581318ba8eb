"""The file that `init` writes."""

from string import Template

SCHEMA_FILE = "fleet.schema.json"

_FILE = Template("""\
# yaml-language-server: $$schema=$schema
fleet: $name
id: "$id"  # Tells it from other fleets of this name. Keep it.
cloud: $cloud
$place
# The sandbox accepts any names here. A real cloud needs its own.
defaults:
$defaults
groups:
  web:
    count: 2
""")
_PLACES = {
    "openstack": "# profile: mycloud  # An entry of clouds.yaml. By default, the OS_* variables.\n",
    "aws": "region: us-east-1\n",
    "gcp": "project: my-project\n",
}
_DEFAULTS = {
    "openstack": ("flavor: m1.small", "image: ubuntu-22.04", "nics: [{network: private}]"),
    "aws": ("flavor: t3.small", "image: ami-0123456789abcdef0", "nics: [{subnet: private}]"),
    "gcp": (
        "flavor: e2-small",
        "image: ubuntu-os-cloud/ubuntu-2204-lts",
        "zone: us-central1-a",
        "nics: [{network: default}]",
    ),
}


def starter(name: str, id: str, cloud: str) -> str:
    return _FILE.substitute(
        schema=SCHEMA_FILE,
        name=f'"{name}"' if name.lower() in ("null", "-") else name,
        id=id,
        cloud=cloud,
        place=_PLACES[cloud],
        defaults="".join(f"  {setting}\n" for setting in _DEFAULTS[cloud]),
    )
