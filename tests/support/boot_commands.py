"""Reads our boot commands back out of user data."""

import email
import shlex

from fleetform.spec.cloud_init.message import read_config


def boot_hook(user_data):
    parts = email.message_from_string(user_data).walk()
    hooks = (part for part in parts if part.get_content_type() == "text/cloud-boothook")
    return next((hook.get_payload(decode=True).decode() for hook in hooks), "")


def commands_in(user_data):
    """Return the arguments of each command for a volume or for accounts."""
    listed = read_config(user_data).values.get("bootcmd", ())
    commands = [each for each in listed if isinstance(each, list)]
    for word in shlex.split(boot_hook(user_data).split("\n", 2)[-1]):
        if word == "sh":
            commands.append([])
        commands[-1].append(word)
    return [command[3:] for command in commands if command[3] != "last_script"]
