"""Kusari's time and memory beside its peers'. `make bench` runs it."""
