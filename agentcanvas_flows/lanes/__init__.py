"""The processes that play the episodes of an evaluation, and the pool of them. Internal."""
