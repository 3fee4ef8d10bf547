"""A simulated quantum annealer: schedules, spectra, and closed and open dynamics."""
