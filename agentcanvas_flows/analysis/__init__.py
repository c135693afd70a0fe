"""Comparing and tabulating stored runs. Internal."""
