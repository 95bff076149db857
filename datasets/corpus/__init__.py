"""Builds the benchmarks' workload from real text."""
