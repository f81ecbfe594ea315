"""Compilation, dtypes, sparse input, top-k selection, threads and progress."""
