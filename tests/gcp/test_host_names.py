"""On Google Cloud an instance's name is its host name, and its name in the internal DNS."""

import pytest

from tests.scenarios.test_consent import refused

pytestmark = pytest.mark.direct


def test_was_changes_no_host_name_and_the_error_has_the_line_that_keeps_it(site):
    site.file["nodes"] = {"solo": {}}
    site.converge()
    before = site.servers()

    site.file["groups"] = {"web": {"was": "app", "count": 1}}
    refused(site, 'host name of web-1.*name: "demo-app-{{ number }}"')
    site.group("web", name="demo-app-{{ number }}")
    site.file["nodes"] = {"single": {"was": "solo"}}
    refused(site, 'host name of single.*name: "demo-solo"')
    site.file["nodes"]["single"]["name"] = "demo-solo"

    site.converge(max_effect="none")
    assert site.backend.instances().keys() == {"demo-app-1", "demo-solo"}
    assert [each.id for each in site.servers().values()] == [each.id for each in before.values()]

    del site.file["groups"]["web"]["name"]
    assert "demo-app-1 stops resolving" in " ".join(site.plan().notes)
    site.converge()
    assert site.servers()["web-1"].id == before["app-1"].id
