"""Makes the benchmark models. Needs requirements.txt from this folder, but not xnnc."""
