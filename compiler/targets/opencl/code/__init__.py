"""OpenCL C that both styles share, and the Python around it."""
