"""One run over several processes, on MPI."""
