"""Finds OpenCL devices and runs generated kernels on them."""

from backpass.runtime.opencl.drivers.caches import avoid_unwritable_caches

avoid_unwritable_caches()  # pyopencl decides when it is imported
