"""`synergy-ml agent`: lends, governs and reports on the GPUs of a node without Slurm."""
