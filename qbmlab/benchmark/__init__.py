"""Fair benchmarking of stochastic solvers."""
