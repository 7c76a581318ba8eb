"""`adopt`: takes over resources that exist, and writes their fleet file.

`from_state` or `from_cloud` makes a selection, which the cloud's Finder reads. `draft` turns the
answer into a file, `adopt` works out the marks, and `recovery` rewrites a marked fleet's lost file.
"""
