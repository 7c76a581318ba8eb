"""Named variants of a sandbox, each like a sort of cloud that people really have.

A sandbox's package lists its own in VARIANTS, and its code reads `settings.variant`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from fleetform.sandbox.settings import Settings


@dataclass(frozen=True)
class Variant:
    description: str
    # The fields of Settings that it sets when the sandbox starts.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # The keys of a fleet file that such a cloud cannot serve, as in "floating_ip".
    lacks: tuple[str, ...] = ()


def variants_of(cloud: str) -> Mapping[str, Variant]:
    return getattr(import_module(f"fleetform.sandbox.{cloud}"), "VARIANTS", {})


def apply_variant(cloud: str, settings: Settings) -> None:
    if not settings.variant:
        return
    variants = variants_of(cloud)
    if settings.variant not in variants:
        known = "".join(f"\n{name}: {each.description}" for name, each in variants.items())
        raise ValueError(f"Unknown variant {settings.variant}. There are:{known or ' none.'}")
    for name, value in variants[settings.variant].settings.items():
        setattr(settings, name, value)
