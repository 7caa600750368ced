"""Warp-level code: allreduces, scans, their participants, and barriers under divergence."""
