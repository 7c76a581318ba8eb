"""Observe, plan and apply, for any cloud. docs/architecture.md shows the flow.

driver, kind         what a cloud must provide
observe              lists a cloud into a `snapshot`
plan/                snapshot and desired resources -> a plan; no I/O
apply/               carries a plan out, keeping what changes meanwhile in a `run`
session              puts those together
"""
