"""A tiny web service that is made of `files` alone, for real guests. It replies with its file."""

from tests.support.guests import IMAGE

CONFIG = "/etc/app/reply"
RESTART = "systemctl restart app"
_UNITS = {
    "app.service": f"[Service]\nType=oneshot\nExecStart=cp {CONFIG} /run/reply\n",
    "reply.socket": "[Socket]\nListenStream=8080\nAccept=yes\n",
    "reply@.service": "[Service]\nStandardInput=socket\nExecStart=/usr/local/bin/reply\n",
}
_REPLY = '#!/bin/sh\nwhile read -r line && [ "${#line}" -gt 1 ]; do :; done\ncat /run/reply\n'


def declare(fleet, count):
    """Only app-1 lets the user in on port 22, and is the others' jump host. Return the group."""
    start = "systemctl daemon-reload && systemctl start reply.socket"
    files = {f"/etc/systemd/system/{n}": {"content": t, "reload": start} for n, t in _UNITS.items()}
    files["/usr/local/bin/reply"] = {"content": _REPLY, "mode": "0755"}
    files[CONFIG] = {
        "template": "HTTP/1.0 {{ vars.status }} Said\n\n{{ vars.memory }} {{ vars.password }}\n",
        "owner": "daemon",
        "group": "adm",
        "check": "grep -q '^HTTP/1.0 [0-9]' {path}",
        "restart": RESTART,
    }
    app = {
        "count": count,
        "flavor": "m1.xs",
        "image": IMAGE,
        "nics": [{"network": "private"}],
        "allow": {
            "ssh": {"port": 22, "from": ["10.10.0.0/16"]},
            "web": {"port": 8080, "from": ["192.0.2.0/24"]},
        },
        "nodes": {"1": {"allow": {"ssh": {"from": ["192.0.2.0/24"]}}}},
        "ssh": {"user": "debian", "jump_host": "app-1"},
        "ssh_keys": {"default": fleet.public_key},
        "files": files,
        "rollout": {"ready": {"http": "http://{ip}:8080/"}, "timeout": "30m"},
    }
    values = {"status": 200, "memory": "4MB", "password": {"env": "PASSWORD"}}
    fleet.overlay |= {
        "fleet": "files",
        "cloud": "openstack",
        "vars": values,
        "groups": {"app": app},
    }
    return app
