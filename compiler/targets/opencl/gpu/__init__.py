"""Kernels for GPUs: work-groups that share tiles through local memory, and as few launches as can be."""
