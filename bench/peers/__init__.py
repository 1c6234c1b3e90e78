"""Each module has `load(job)`, which starts an engine and returns the part to time."""
