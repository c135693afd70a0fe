"""Interactive play: one child process holds the loaded nodesets and the run."""
