"""The fleet file: reading, checking, expanding to nodes and editing.

`loader` runs these steps, each of which adds its problems to one `report`:

    source, parse      bytes -> text -> a `tree` that knows each value's place
    overlay            several files -> one tree, with {file:} and {env:} read
    members            groups -> which nodes there are, and in which zones
    shape              settings checked against `settings/`, and `templates` rendered
    clashes, balancers checks that span nodes

The result is a `fleet` of `node`s. `edit` changes a file, and `schema` describes one.
Nothing here names a cloud: each one comes as a `dialect`.
"""
