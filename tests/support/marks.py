"""Put marks on and take them off through a driver, as `adopt` and `release` do."""

from fleetform.engine.apply.marking import remove_marks, write_marks
from fleetform.engine.observe import observe


def put_on(connection, marks):
    """`marks` has each resource's mark, by the cloud's id."""

    async def work(driver):
        async def prepare():
            snapshot = await observe(driver, marks)
            seen = {found.id: found for found in snapshot.observed}
            return snapshot, [(seen[id_], mark) for id_, mark in marks.items()]

        await write_marks(driver, prepare, 0, lambda event: None)

    connection.perform(work)


def release(site):
    with site.connect() as connection:
        connection.perform(remove_marks, 0, lambda event: None)
