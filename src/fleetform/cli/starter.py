"""The file that `init` writes."""

from string import Template

from fleetform.clouds import PROVIDERS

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
    rollout:
      # A new image goes to one node at a time, and each must have booted before the next goes.
      ready: {cloud_init: true}
""")


def starter(name: str, id: str, cloud: str) -> str:
    return _FILE.substitute(
        schema=SCHEMA_FILE,
        name=f'"{name}"' if name.lower() in ("null", "-") else name,
        id=id,
        cloud=cloud,
        place=PROVIDERS[cloud].starter_place,
        defaults="".join(f"  {setting}\n" for setting in PROVIDERS[cloud].starter_defaults),
    )
