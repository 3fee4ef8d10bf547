"""Populations of walkers: of spins, of world lines, or of the states of a product of tables."""
