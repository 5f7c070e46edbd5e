"""Routines to fused OpenCL kernels."""
