"""Runs in any order: what a load must know of the loads that belong after it, and leave for those before it."""
