"""Storage of on-chip buffers: padding, and per-thread arrays."""
