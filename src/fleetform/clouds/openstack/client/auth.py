"""Credentials, from openstacksdk's usual places or else for the sandbox."""

import logging
import os
import re
import warnings
from typing import Any

import openstack.config
from keystoneauth1.exceptions import ClientException
from keystoneauth1.loading import get_plugin_loader
from openstack.connection import Connection
from openstack.exceptions import SDKException
from requests.adapters import HTTPAdapter
from yaml import YAMLError

from fleetform.engine.calls import Timing
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.fleet import Fleet

HOW_TO_SIGN_IN = (
    "Source your openrc file, or name an entry of clouds.yaml with OS_CLOUD or `profile`. "
    "To try fleetform without a cloud, add --sandbox."
)


class _Skipped(logging.Filter):
    """The SDK passes over a configuration file that it cannot parse, and only logs that."""

    path = ""

    def filter(self, record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Skipping config file") and isinstance(record.args, tuple):
            self.path = str(record.args[0])
            return False
        return True


def sign_in(fleet: Fleet, timing: Timing, sandbox: str | None) -> Connection:
    """Return a connection. It makes its first request when it is first used."""
    warnings.filterwarnings("ignore", module="openstack")
    options = _for_sandbox(sandbox) if sandbox else _from_environment(fleet)
    logger, skipped = logging.getLogger("openstack.config"), _Skipped()
    logger.addFilter(skipped)
    try:
        region = openstack.config.get_cloud_region(
            app_name="fleetform", api_timeout=timing.request, **options
        )
        auth = given = region.config["auth"]
        if not sandbox:
            auth = _with_password(auth, region.config["auth_type"])
            auth = _scope(auth, fleet.project) if fleet.project else auth
        if auth != given:
            # The loader's own `auth` argument can add to clouds.yaml, but cannot clear an id.
            region._auth = get_plugin_loader(region.config["auth_type"]).load_from_options(**auth)
        connection = Connection(config=region)
        http = connection.session.session
    except (SDKException, ClientException, YAMLError, OSError, TypeError, AttributeError) as error:
        # A parser's message quotes the line at fault, which may hold a password.
        broken = skipped.path or (isinstance(error, YAMLError) and "clouds.yaml")
        cause = f"{broken} is not valid YAML" if broken else str(error)
        raise FleetError(
            Problem("No usable OpenStack credentials", f"{cause.rstrip('.')}.", HOW_TO_SIGN_IN)
        ) from None
    finally:
        logger.removeFilter(skipped)
    http.trust_env = not sandbox
    for adapter in http.adapters.values():
        if isinstance(adapter, HTTPAdapter):
            adapter.init_poolmanager(10, timing.parallelism + 4)
    return connection


def access_of(connection: Connection) -> Any:
    """Return the token's details, fetching one if need be."""
    plugin: Any = connection.session.auth
    if not hasattr(plugin, "get_access"):
        cause = "Its auth_type does not sign in with Keystone."
        raise FleetError(Problem("No usable OpenStack credentials", cause, HOW_TO_SIGN_IN))
    return plugin.get_access(connection.session)


def _for_sandbox(url: str) -> dict[str, Any]:
    return {
        "load_yaml_config": False,
        "load_envvars": False,
        "auth_type": "v3password",
        "region_name": "RegionOne",
        "auth": {
            "auth_url": f"{url}/identity/v3",
            "username": "sandbox",
            "password": "sandbox",
            "project_name": "sandbox",
            "user_domain_name": "Default",
            "project_domain_name": "Default",
        },
    }


def _from_environment(fleet: Fleet) -> dict[str, Any]:
    options = {"cloud": fleet.profile or os.environ.get("OS_CLOUD"), "region_name": fleet.region}
    return {name: value for name, value in options.items() if value}


def _with_password(auth: dict[str, Any], auth_type: str) -> dict[str, Any]:
    """The clouds.yaml that Horizon offers has no password, and the SDK ignores OS_PASSWORD then."""
    if not auth_type.endswith("password") or auth.get("password") or not auth.get("auth_url"):
        return auth
    if not (password := os.environ.get("OS_PASSWORD")):
        cause, fix = "They have no password.", "Set OS_PASSWORD, or add it to secure.yaml."
        raise FleetError(Problem("No usable OpenStack credentials", cause, fix))
    return auth | {"password": password}


def _scope(auth: dict[str, Any], project: str) -> dict[str, Any]:
    """Ask for the file's project, unless the credentials are tied to one of their own."""
    tied = "application_credential_secret" in auth
    if tied or project in (auth.get("project_id"), auth.get("project_name")):
        return auth
    if re.fullmatch("[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", project):
        return auth | {"project_id": project, "project_name": None}
    auth = auth | {"project_id": None, "project_name": project}
    if not (auth.get("project_domain_id") or auth.get("project_domain_name")):
        auth |= {f"project_domain_{by}": auth.get(f"user_domain_{by}") for by in ("id", "name")}
    return auth
