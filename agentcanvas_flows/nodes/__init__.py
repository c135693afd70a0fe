"""The authoring API: all that a nodeset imports. It runs on Python 3.8 with NumPy alone."""

from ..errors import (
    ActionRejectedError,
    AgentCanvasError,
    InputError,
    MissingExtraError,
    StopExecution,
    missing_package,
    suggest,
)
from ..graph.display import image_to_base64
from ..llm.cache import ModelCache
from ..llm.calls import llm_complete, vlm_complete
from ..llm.profiles import get_llm_config
from ..paths import cache_dir, data_dir
from .actions import Chunk, plain_action, unwrapped_action
from .base import (
    OUTPUTS_KEY,
    SAMPLES_KEY,
    BaseCanvasNode,
    BaseNodeSet,
    DynamicFireListNode,
    conda_env_python,
)
from .benchmark import Benchmark, ScoredPredictions
from .context import Context
from .declarations import (
    ActionSpec,
    ConfigField,
    ContainerDef,
    DisplayField,
    FireList,
    FireSpec,
    NodeUIConfig,
    PortDef,
    StateDef,
)
from .env import Env
from .episode import Episode
from .function_node import call, node, observes, uses
from .judge import Answered, Judge, save_answer
from .loaded import get_env_panels
from .panel import BaseEnvPanel, EnvPanelAction, EnvPanelField
from .scorer import Score, Scorer
from .scoring import Metric, Replay, ScoreHistory, StoppingRule
from .settings import NodeSettings
from .states import AccumulatorState, BaseState, CounterState, LastWriteState

__all__ = [
    "OUTPUTS_KEY",
    "SAMPLES_KEY",
    "AccumulatorState",
    "ActionRejectedError",
    "ActionSpec",
    "AgentCanvasError",
    "Answered",
    "BaseCanvasNode",
    "BaseEnvPanel",
    "BaseNodeSet",
    "BaseState",
    "Benchmark",
    "Chunk",
    "ConfigField",
    "ContainerDef",
    "Context",
    "CounterState",
    "DisplayField",
    "DynamicFireListNode",
    "Env",
    "EnvPanelAction",
    "EnvPanelField",
    "Episode",
    "FireList",
    "FireSpec",
    "InputError",
    "Judge",
    "LastWriteState",
    "Metric",
    "MissingExtraError",
    "ModelCache",
    "NodeSettings",
    "NodeUIConfig",
    "PortDef",
    "Replay",
    "Score",
    "ScoreHistory",
    "ScoredPredictions",
    "Scorer",
    "StateDef",
    "StopExecution",
    "StoppingRule",
    "cache_dir",
    "call",
    "conda_env_python",
    "data_dir",
    "get_env_panels",
    "get_llm_config",
    "image_to_base64",
    "llm_complete",
    "missing_package",
    "node",
    "observes",
    "plain_action",
    "save_answer",
    "suggest",
    "unwrapped_action",
    "uses",
    "vlm_complete",
]
