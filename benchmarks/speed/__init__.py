"""Speed benchmarks. A `speedup` is a baseline's time over ours, in one run."""
