"""The parts of schedule-reductions, in order: normalization, nests, row programs, fusion, launches and kernels."""
