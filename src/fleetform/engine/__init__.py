"""Observe, plan and apply, for any cloud. docs/architecture.md shows the flow.

driver, kind         what a cloud must provide
observe              lists a cloud into an `observation`
plan/                observation and desired resources -> a plan; no I/O
apply/               carries a plan out, keeping what changes meanwhile in a `run`
planning, session    put those together, for `plan` and for `apply`
"""
