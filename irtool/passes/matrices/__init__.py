"""The operands of matrix instructions: pointers into matched buffers, and arrays of fragments."""
