"""Building a graph in a script, and writing one as a script."""
