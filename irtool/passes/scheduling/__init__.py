"""The parts of schedule-reductions, in order: plain loops, nests, row programs, fusion, plans and kernels."""
