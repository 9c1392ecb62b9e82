"""Turns generated sources into a shared library, with tools that all come from PyPI."""

from xnnc.toolchain.link import link_library

__all__ = ["link_library"]
