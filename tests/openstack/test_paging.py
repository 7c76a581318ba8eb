"""A listing goes on when the item that marks its next page is deleted."""

import pytest

import fleetform


@pytest.mark.parametrize("gone", [1, 2])
def test_a_listing_outlives_its_marker(site_on, monkeypatch, gone):
    site = site_on("openstack")
    site.group("app", count=2, volumes={"data": {"size": 1}})
    site.converge()
    sandbox, storage = site.sandbox, site.backend.sdk.block_storage
    newest = [storage.create_volume(size=1).id for _ in range(2)]
    sandbox.settings.page_size = 2
    work, markers = sandbox._work, []

    def deleting_between_pages(request):
        if request.path.endswith("/volumes/detail") and (marker := request.arg("marker")):
            for id_ in () if markers else newest[:gone]:
                sandbox.store.delete("volume", id_)
            markers.append(marker)
        return work(request)

    monkeypatch.setattr(sandbox, "_work", deleting_between_pages)
    with fleetform.Connection(site.load(), sandbox=sandbox.url) as connection:
        assert connection.plan().is_empty

    assert markers[:2] == newest
