"""Reads what is free of the project's and its regions' quotas."""

from collections.abc import Collection, Mapping

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.engine.calls import CloudError

# What resources that all clouds share call their quotas.
_SHARED_NAMES = {"SNAPSHOTS": "snapshots"}


async def free_quota(
    client: Client, catalog: Catalog, names: Collection[str]
) -> tuple[Mapping[str, int], list[str]]:
    scopes = [(f" in {region['name']}", region) for region in catalog.regions]
    warnings = []
    try:
        scopes.append(("", await client.get(client.project)))
    except CloudError as error:
        if error.code != 403:
            raise
        warnings.append("Project-wide quotas were not checked: compute.projects.get is denied.")
    free = {
        _SHARED_NAMES.get(quota["metric"], quota["metric"]) + where: int(
            quota["limit"] - quota["usage"]
        )
        for where, scope in scopes
        for quota in scope.get("quotas", [])
        if 0 <= quota["limit"] < 1e9
    }
    return {name: free[name] for name in names if name in free}, warnings
