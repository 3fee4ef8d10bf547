"""The moves that take a walker from one state to the next."""
