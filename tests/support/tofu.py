"""Run OpenTofu, as scripts/install-tofu leaves it, with no way out of loopback."""

import json
import os
import platform
import re
import socket
import subprocess
from functools import cache
from pathlib import Path

TOOLS = Path(os.environ.get("FLEETFORM_TOOLS") or Path.home() / ".cache" / "fleetform-tools")
PROGRAM = TOOLS / "env" / "bin" / "tofu"
# The path of another build of the OpenStack provider, to use in place of the installed one.
OTHER_OPENSTACK = os.environ.get("FLEETFORM_OPENSTACK_PROVIDER")


@cache
def _dead_end():
    """A loopback port that we hold and never listen on, so connections to it are refused."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def configuration(home, binary):
    """Return OpenTofu's settings file. With a binary, it is the only OpenStack provider."""
    if not binary:
        return TOOLS / "tofurc"
    binary = Path(binary).expanduser().resolve()
    named = re.fullmatch(r"terraform-provider-openstack_v(\d+\.\d+\.\d+)", binary.name)
    assert named and binary.is_file(), (
        "FLEETFORM_OPENSTACK_PROVIDER must be a file named terraform-provider-openstack_vX.Y.Z."
    )
    installed, own = TOOLS / "mirror", Path(home).resolve() / ".other-provider"
    (source,) = (path.relative_to(installed) for path in installed.glob("*/*/openstack"))
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    link = own / source / named[1] / f"{platform.system().lower()}_{machine}" / binary.name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(binary)
    (own / "tofurc").write_text(f"""\
disable_checkpoint = true
provider_installation {{
  filesystem_mirror {{
    path = "{own}"
  }}
  filesystem_mirror {{
    path    = "{installed}"
    exclude = ["{source}"]
  }}
}}
""")
    return own / "tofurc"


def environment(home):
    """Built from nothing, so that none of the developer's credentials reach a provider."""
    nowhere = f"127.0.0.1:{_dead_end().getsockname()[1]}"
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "TF_CLI_CONFIG_FILE": str(configuration(home, OTHER_OPENSTACK)),
        "TF_IN_AUTOMATION": "1",
        "TF_INPUT": "0",
        "TF_CLI_ARGS": "-no-color",
        "CHECKPOINT_DISABLE": "1",
        # Go sends every request through the proxy, except those to loopback.
        "HTTP_PROXY": f"http://{nowhere}",
        "HTTPS_PROXY": f"http://{nowhere}",
        # Metadata clients ignore proxies, so each is switched off by name.
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "sandbox",
        "AWS_SECRET_ACCESS_KEY": "sandbox",
        "GCE_METADATA_HOST": nowhere,
        "GOOGLE_OAUTH_ACCESS_TOKEN": "sandbox",
    }


class Tofu:
    """OpenTofu in one folder. `env` adds to its environment, such as a sandbox's endpoint."""

    def __init__(self, folder, env=None):
        assert PROGRAM.exists(), "OpenTofu is not installed. Run scripts/install-tofu."
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = environment(self.folder) | dict(env or {})

    def run(self, *args, check=True, timeout=540):
        done = subprocess.run(
            [PROGRAM, *args],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or done.returncode == 0, f"tofu {args}:\n{done.stdout}{done.stderr}"
        return done

    def init(self):
        self.run("init")

    def apply(self):
        self.run("apply", "-auto-approve")

    def destroy(self):
        self.run("destroy", "-auto-approve")

    def changes(self):
        """What a plan would do, as address -> actions. Imports alone count as no change."""
        self.run("plan", "-out=tofu.plan")
        plan = json.loads(self.run("show", "-json", "tofu.plan").stdout)
        actions = {c["address"]: c["change"]["actions"] for c in plan.get("resource_changes", [])}
        return {address: todo for address, todo in actions.items() if todo != ["no-op"]}

    def state(self):
        return json.loads((self.folder / "terraform.tfstate").read_text())
