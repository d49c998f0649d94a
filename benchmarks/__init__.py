"""Speed and memory compared with the fastest peer. Run `python -m benchmarks [SUITE ...]`."""
