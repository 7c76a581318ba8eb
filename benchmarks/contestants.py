"""The same fleet for each tool: a fleet file, and idiomatic `for_each` Terraform."""

import json
import sys
from pathlib import Path

from benchmarks.measure import LAB, Cost, LabServer, measure
from tests.support import tofu

FLEETS = {
    "openstack": {
        "defaults": {
            "flavor": "m1.small",
            "image": "ubuntu-22.04",
            "nics": [{"network": "private"}],
            "boot_volume": {"size": 10},
        }
    },
    "aws": {
        "region": "us-east-1",
        "defaults": {
            "flavor": "t3.small",
            "image": "ami-12c6146b",
            "nics": [{"subnet": "private"}],
        },
    },
}


class Contestant:
    def __init__(self, cloud: str, server, folder: Path) -> None:
        self.cloud, self.server, self.folder = cloud, server, folder
        folder.mkdir(parents=True)
        # Built from nothing: no credential, proxy or metadata address leads off this machine.
        self.env = tofu.environment(folder) | {"NO_PROXY": "127.0.0.1"}
        if isinstance(server, LabServer):
            self.env |= {"OS_CLIENT_CONFIG_FILE": str(LAB / "clouds.yaml"), "OS_CLOUD": "lab"}
        else:
            self.env |= getattr(server, "environment", {})

    def measure(self, *command: object) -> Cost:
        return measure(list(map(str, command)), self.folder, self.env, self.server)


class Fleetform(Contestant):
    """It reaches the sandbox as it would a real cloud, with its production timings."""

    def size(self, nodes: int) -> None:
        file = {"fleet": "bench", "cloud": self.cloud, **FLEETS[self.cloud]}
        path = self.folder / "fleet.yaml"
        path.write_text(json.dumps(file | {"groups": {"app": {"count": nodes}}}, indent=1))
        if hasattr(self.server, "stock"):
            self.server.stock(path)

    def run(self, verb: str) -> Cost:
        flags = {"plan": ["--detailed-exitcode"], "validate": []}.get(verb, ["--yes"])
        return self.measure(Path(sys.executable).with_name("fleetform"), verb, *flags)


class OpenTofu(Contestant):
    def __init__(self, cloud: str, server, folder: Path) -> None:
        super().__init__(cloud, server, folder)
        (folder / "main.tf").write_text(Path(__file__).with_name(f"{cloud}.tf").read_text())
        self.measure(tofu.PROGRAM, "init")

    def size(self, nodes: int) -> None:
        (self.folder / "terraform.tfvars").write_text(f"nodes = {nodes}\n")

    def run(self, verb: str, parallelism: int = 10) -> Cost:
        if verb == "validate":
            return self.measure(tofu.PROGRAM, verb)
        flag = "-detailed-exitcode" if verb == "plan" else "-auto-approve"
        return self.measure(tofu.PROGRAM, verb, flag, f"-parallelism={parallelism}")
