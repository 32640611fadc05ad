"""Commands that run jobs and benchmarks."""
