"""Times Backpass beside JAX, PyTorch, scikit-learn and ONNX Runtime. Run it with `make bench`."""
