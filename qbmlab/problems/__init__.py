"""Benchmark problems, generated or read from files."""
