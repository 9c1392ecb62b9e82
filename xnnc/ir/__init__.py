"""The operator set, and the view of a Relax function that rules read and build.

Imports only `xnnc.core`. TVM appears in `relax` alone.
"""
