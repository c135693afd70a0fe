"""The node types that every graph may use without a nodeset."""

from ..base import BaseCanvasNode
from .llm_call import LlmCall
from .python_nodes import PythonAgent, PythonNode
from .structure import GraphIn, GraphOut, IterIn, IterOut, Note, NullSource
from .text import HistoryLog, TextParse
from .viewers import (
    ActionLog,
    ImageViewer,
    MetricsViewer,
    PointCloudViewer,
    TextScroll,
    TextViewer,
    TrajectoryViewer,
)

BUILTIN_NODES: tuple[type[BaseCanvasNode], ...] = (
    IterIn,
    IterOut,
    GraphIn,
    GraphOut,
    NullSource,
    Note,
    TextParse,
    HistoryLog,
    LlmCall,
    PythonNode,
    PythonAgent,
    TextViewer,
    TextScroll,
    ActionLog,
    MetricsViewer,
    ImageViewer,
    TrajectoryViewer,
    PointCloudViewer,
)
