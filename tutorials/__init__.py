"""Programs to read and run, from the checkout: `python -m tutorials.NAME`."""
