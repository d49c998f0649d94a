"""Array backends, threads, memory limits, progress, errors and message formatting."""
