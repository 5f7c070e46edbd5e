"""What the compiler and the runtime both use. It imports neither."""
