"""An OpenStack sandbox whose servers really boot, as QEMU guests.

The sandbox, the guests and the user's command share a network namespace with no way out, so the
sandbox's addresses work as they are printed. `hypervisor` joins the parts to the sandbox.
"""
