"""Put marks on and take them off through a driver, as `adopt` and `release` do."""


def put_on(connection, marks):
    """`marks` has each resource's mark, by the cloud's id."""
    cloud = connection.cloud
    cloud.assumed = marks
    seen = {found.id: found for found in connection.run(cloud.observe()).found}
    for id_, mark in marks.items():
        connection.run(cloud.kinds[mark.address.kind].write_mark(seen[id_], mark))


def release(site):
    with site.connect() as connection:
        for found in connection.plan().snapshot.observed:
            connection.run(connection.cloud.kinds[found.address.kind].write_mark(found, None))
