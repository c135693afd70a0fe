"""What the envs with open answers share: OpenEQA's questions, its judge and its results files."""

from agentcanvas_flows.nodes import save_answer

from .marking import open_answer_judge, read_mark
from .questions import Question, find_file, find_questions, read_json, read_questions
from .results import OPENEQA

__all__ = [
    "OPENEQA",
    "Question",
    "find_file",
    "find_questions",
    "open_answer_judge",
    "read_json",
    "read_mark",
    "read_questions",
    "save_answer",
]
