"""Hosts, which serve one nodeset each, and the child processes that they are. Internal."""
