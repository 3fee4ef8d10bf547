"""Timings of qbmlab beside its peers, through the public calls. docs/performance.md has the method."""
