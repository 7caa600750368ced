"""The parts of `infer-layouts` and `lower-tile-ops`."""
