"""Kernels for CPUs: one work-item for each core, explicit vectors, and tiles held in registers."""
