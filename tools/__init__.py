"""Scripts for those who work on xnnc."""
