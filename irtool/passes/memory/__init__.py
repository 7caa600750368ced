"""Where the elements of on-chip buffers go."""
