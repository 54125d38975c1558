"""`python -m benchmarks NAME` runs a speed benchmark or an accuracy study."""
