"""`Queue`: kernels and phases, followed by marks in their stream."""
