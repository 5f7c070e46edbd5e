"""Finding, choosing and installing OpenCL drivers and their devices."""
