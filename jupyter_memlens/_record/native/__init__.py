"""The C stacks of allocations that are not freed, from memray."""
