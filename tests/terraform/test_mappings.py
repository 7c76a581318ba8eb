"""Each kind can be exported, and each field names a setting that exists."""

import pytest

from fleetform.clouds import PROVIDERS
from fleetform.model.resource import rules
from fleetform.spec.keys import has_setting
from fleetform.spec.settings.balancer import Service


@pytest.mark.parametrize("cloud", PROVIDERS)
def test_each_kind_has_a_terraform_mapping(cloud):
    provider = PROVIDERS[cloud]

    assert {kind.name for kind in provider.driver.kinds} == set(provider.terraform.mappings)
    assert provider.terraform.mappings["server"].type == provider.server_type


@pytest.mark.parametrize("cloud", PROVIDERS)
def test_each_fields_setting_is_a_path_in_the_file(cloud):
    provider = PROVIDERS[cloud]
    unknown = [
        f"{kind.name}.{name}: {rule.setting}"
        for kind in provider.driver.kinds
        for name, rule in rules(kind.resource).items()
        if rule.setting
        and not has_setting(provider.settings, tuple(rule.setting.split(".")))
        and not has_setting(provider.balancer, tuple(rule.setting.split(".")))
        and not has_setting(Service, tuple(rule.setting.split(".")))
    ]

    assert unknown == []
