"""Following ground truth through a graph, to any action or answer that it reaches. Internal."""

from .findings import Audit

__all__ = ["Audit"]
