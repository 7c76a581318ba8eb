"""Renames the group `db` to `pg`, with `was`, for fleetform alone.

The story and its witness go on saying `db`, so they expect all that a node has to stay as it is.
"""

import json
import re


def renamed(value):
    return json.loads(re.sub(r"\bdb\b(?!-1-data|-b)", "pg", json.dumps(value)))


def renamed_file(file):
    file = renamed(file)
    file["groups"]["pg"]["was"] = "db"
    if file["cloud"] == "gcp":  # There `was` may not change an instance's name.
        file.setdefault("defaults", {}).setdefault("name", "{{ fleet }}-{{ node }}")
        kept = "{{ fleet }}-{{ node | replace('pg', 'db') }}"
        return json.loads(json.dumps(file).replace("{{ fleet }}-{{ node }}", kept))
    return file


def undone(node):
    return re.sub(r"^pg\b", "db", node)
