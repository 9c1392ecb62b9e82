"""The lowering from fused groups to TIR loops, which every target with generated kernels shares."""
