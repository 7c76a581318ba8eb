"""Servers with a real shell and real folders, behind `ssh` in this folder. Nothing boots."""

import os
import shutil
from pathlib import Path


class Machines:
    def __init__(self, site, monkeypatch):
        self.site, self.folder = site, site.path.parent / "machines"
        self.image = self.folder / "image"
        for name in "srv", "home/debian", "run", "var/lib", "etc/cloud", "../bin":
            (self.image / name).mkdir(parents=True)
        # The namespace has only one uid.
        (self.image / "etc/passwd").write_text(
            "root:x:0:0::/home/root:/bin/sh\ndebian:x:0:0::/home/debian:/bin/sh\n"
        )
        (self.image / "etc/group").write_text("root:x:0:\n")
        (self.image / "etc/cloud/cloud.cfg").write_text("  default_user:\n    name: debian\n")
        (self.image / "etc/alternatives").mkdir()
        (self.image / "etc/alternatives/awk").symlink_to(Path(shutil.which("awk")).resolve())
        (self.folder / "bin/ssh").symlink_to(Path(__file__).with_name("ssh"))
        (self.folder / "log").touch()
        monkeypatch.setenv("PATH", f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("MACHINES", str(self.folder))
        # This is not the name of a namespace, so the guard still keeps the test on loopback.
        monkeypatch.setenv("FLEETFORM_GUESTS", "stand-in")

    def roots(self):
        """Return each node's folder, which stands for its root."""
        nodes = self.site.outputs()["nodes"]
        return {node: self.folder / each["instance_id"] for node, each in nodes.items()}

    def read(self, path):
        """Return, by node, a file's text or None."""
        files = {node: root / path.lstrip("/") for node, root in self.roots().items()}
        return {node: file.read_text() if file.exists() else None for node, file in files.items()}

    def connections(self):
        """Return the command line of each ssh since the last call."""
        lines = (self.folder / "log").read_text().splitlines()
        (self.folder / "log").write_text("")
        return lines

    def leftovers(self):
        found = (*self.folder.rglob(".fleetform-*"), *self.folder.glob("*/var/lib/fleetform/*"))
        return sorted(str(path.relative_to(self.folder)) for path in found)
