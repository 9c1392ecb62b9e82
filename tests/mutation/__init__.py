"""Damages the project's own test models. Each must compile and run, or be refused in one line."""
