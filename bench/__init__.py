"""Measurements beside the peers. docs/benchmarks.md has their current results."""
