"""Reads from a console log how cloud-init has fared in the latest boot."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# A log may hold several boots. All before the last of these belongs to an earlier one.
_BOUNDARY = re.compile(
    r"Cloud-init v\. \S+ running 'init-local'|\] Linux version \d|^SeaBIOS"
    r"|\] reboot: (Power down|Restarting system|System halted)",
    re.MULTILINE,
)
# User data can change cloud-init's last words, but not systemd's.
_FINISHED = re.compile(
    r"Cloud-init v\. \S+ finished at|Reached target .*[Cc]loud-init"
    r"|Finished .*(cloud-final|Cloud-init: Final Stage|Execute cloud user/final scripts)"
)
_FAILED = re.compile(
    r"(Failed to run module \S+|Running module \S+ .*failed|failed (run of )?stage \S+"
    r"|Failed loading yaml blob|Failed at merging in cloud config|Used fallback datasource"
    r"|Datasource DataSourceNone|Failed to start .*([Cc]loud-(init|config|final)|cloud user/final)"
    r"|fleetform: volume \S+ (did not|holds|could not) [a-z ]+)"
)
_OVERLAP = 500  # So many characters tell where one reading of a log goes on from another.
_HOST_KEYS = re.compile(r"BEGIN SSH HOST KEY KEYS-----(.*?)-----END SSH HOST KEY KEYS", re.DOTALL)
_HOST_KEY = re.compile(r"(?:ssh|ecdsa)-[\w-]+ AAAA[A-Za-z0-9+/]+=*(?= )")


def host_keys(log: str) -> list[str]:
    """Return the host keys that cloud-init printed last, each as "TYPE KEY"."""
    blocks = _HOST_KEYS.findall(log)
    return _HOST_KEY.findall(blocks[-1]) if blocks else []


def _latest_boot(log: str) -> str:
    log = _COLOUR.sub("", log)
    return log[max((found.end() for found in _BOUNDARY.finditer(log)), default=0) :]


def failure(log: str) -> str | None:
    """Return the words that report cloud-init's first failure, if it has had one."""
    found = _FAILED.search(_latest_boot(log))
    return found[0].strip() if found else None


def has_rebooted(before: str, after: str) -> bool:
    """Whether a boot has ended or begun between two readings of a log that may have scrolled."""
    return bool(_BOUNDARY.search(_COLOUR.sub("", after.rpartition(before[-_OVERLAP:])[2])))


def has_finished(log: str) -> bool:
    return bool(_FINISHED.search(_latest_boot(log)))


def shows_cloud_init(log: str) -> bool:
    """Whether there is any sign that the image has cloud-init, in any boot."""
    return "Cloud-init v. " in log or has_finished(log)
