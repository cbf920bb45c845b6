"""A kernel as expressions of its arguments, thread indices and loop iterations.

Each basic block is executed once. Calls are entered, loops' counters get closed forms, and a wait
on a barrier succeeds at once. `counting` then evaluates the expressions, on samples in strata, and
probes each address along every index and loop.
"""
