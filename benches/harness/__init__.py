"""Runs workloads beside their peers. `model` says what a workload is, and `measure` how a run goes."""
