"""The console log of a sandbox's server, behind which there is no machine."""

CONSOLE_LOG = (
    "This is the fleetform sandbox. No guest has booted, and no user data has run.\n"
    "Cloud-init v. sandbox finished at once.\n"
)
