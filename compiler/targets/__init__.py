"""The back ends, and the Python module around their code."""
