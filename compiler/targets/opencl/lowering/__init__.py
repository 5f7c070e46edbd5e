"""Rewrites a routine into the few primitives that kernels are made of."""
