"""What tells a governor of work: steps, queues and the C header."""
