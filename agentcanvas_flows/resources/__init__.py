"""This machine's memory: what it has, what a job needs, and who has reserved what. Internal.

psutil and NVML are imported on first use, so a graph that declares no memory never loads them.
"""
