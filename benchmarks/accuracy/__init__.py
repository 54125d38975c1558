"""Accuracy studies, on the generated world and on the real clips."""
