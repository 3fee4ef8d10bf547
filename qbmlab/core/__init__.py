"""What every other floor stands on: checks, models as arrays, answers and the runtime."""
