"""Writes the C and assembly that join regions, kernels and weights into one program."""
