"""`backpass tune` and `backpass profile`: timing a model's kernels."""
