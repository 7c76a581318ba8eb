"""Loads moto, which makes a boto3 session as it loads, out of sight of the user's AWS set-up."""

import gc
import os
from importlib import import_module


def _load() -> None:
    hidden = {name: value for name, value in os.environ.items() if name.startswith(("AWS", "MOTO"))}
    empty = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    collecting = gc.isenabled()
    for name in hidden:
        del os.environ[name]
    os.environ.update(empty)
    gc.disable()
    try:
        import_module("moto.ec2.models")
        gc.freeze()  # Its tables are large and last, so no collection need walk them.
    finally:
        for name in empty:
            del os.environ[name]
        os.environ.update(hidden)
        if collecting:
            gc.enable()


_load()
