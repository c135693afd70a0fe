"""The questions, the history that one is about, and the answer to it."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import (
    ActionSpec,
    Env,
    Episode,
    InputError,
    Judge,
    Metric,
    PortDef,
    suggest,
)

from ..._envs.stage import FoundScenes, Stage
from ..._houses import QUESTION_SPLITS, HouseQuestion, generate_questions
from ..._openeqa import Question, find_file, open_answer_judge, read_questions
from ..._openeqa.marking import PROMPT_FILES
from ..._simulator import check_generated_houses
from .history import History
from .recorded import Recordings, data_folders, questions_file
from .tour import Tour

logger = logging.getLogger(__name__)

NAME = "env_openeqa_em"
OPENEQA, GENERATED = "openeqa", "generated"
# The metrics of a judge inside the graph, under AgentCanvas's names.
MARK, MATCH = "openeqa_score", "openeqa_llm_match"
_SPLITS = {OPENEQA: ("all", "hm3d", "scannet"), GENERATED: tuple(QUESTION_SPLITS)}
_EMIT, _RESET = f"{NAME}__emit_metrics", f"{NAME}__reset"
_READERS = (f"{NAME}__sample_frames", f"{NAME}__history", f"{NAME}__read_geometry")
_FRAME_OUTPUTS = (f"{_RESET}.frames", f"{_RESET}.num_frames", f"{_RESET}.default")


class Asked(Episode):
    """An episode with its question, and with its house if that is generated."""

    def __init__(self, question: Question, staged: HouseQuestion | None = None) -> None:
        house = {"house": staged.house.content_hash()} if staged else {}
        super().__init__(**vars(question.episode(**house)))
        self.question, self.staged = question, staged


class Environment(Env):
    splits = ()
    observation_ports = (PortDef("instruction", "TEXT", "The question"),)
    action_port = PortDef("action", "TEXT", "The answer")
    action_spec = ActionSpec(note="the answer, as text")
    rates = ("answered", MATCH)
    metrics = (Metric(MARK, (1, 5), "higher"),)
    step_budget = 1
    takes_graphs_answer = True

    def __init__(self) -> None:
        self._stage = Stage(lambda scenes: FoundScenes({}))
        self._file: Path | None = None
        self._asked: Asked | None = None
        self._history: History | None = None
        # What `step` was given, and the mark of a judge inside the graph.
        self.answer: Any = None
        self.mark: int | None = None

    @property
    def datasets(self) -> Sequence[str]:  # type: ignore[override]
        """The default comes first. Whoever names a data folder gets no generated questions."""
        return (OPENEQA, GENERATED) if data_folders() else (GENERATED, OPENEQA)

    def splits_of(self, dataset: str) -> Sequence[str]:
        return _SPLITS[dataset or self.datasets[0]]

    def episodes(self, split: str, dataset: str = "") -> list[Asked]:
        dataset = self.dataset_named(dataset or self.datasets[0])
        if split not in _SPLITS[dataset]:
            owner = next((name for name, splits in _SPLITS.items() if split in splits), None)
            fix = f" Add --dataset {owner}." if owner else suggest(split, _SPLITS[dataset])
            raise InputError(f"The dataset {dataset} of {NAME} has no split {split!r}.{fix}")
        if dataset == GENERATED:
            return [Asked(_question_of(each), each) for each in generate_questions(split)]
        self._file = questions_file()
        return [Asked(q) for q in read_questions(self._file) if split in ("all", q.source)]

    async def check_episodes(
        self,
        split: str,
        indices: list[int],
        dataset: str = "",
        node_types: Collection[str] = _READERS,
        wired_outputs: Collection[str] = (),
    ) -> dict[str, str]:
        """Refuse the episodes whose frames are missing, unless the agent may need none."""
        # A function agent is given all that `reset` has, and may read none of it.
        is_function = "pythonAgent" in node_types
        is_wired = any(output in wired_outputs for output in _FRAME_OUTPUTS)
        needs_frames = any(each in node_types for each in _READERS) or (
            is_wired and not is_function
        )
        chosen = self.dataset_named(dataset or self.datasets[0])
        if chosen == OPENEQA and (needs_frames or is_function):
            episodes = self.episodes(split, chosen)
            if fault := self._missing([episodes[index].question for index in indices]):
                if needs_frames:
                    raise InputError(fault)
                logger.warning(
                    "%s An episode fails if the agent reads frames that it lacks.", fault
                )
        elif chosen == GENERATED and needs_frames:
            check_generated_houses()
        if chosen == GENERATED and not dataset:
            logger.warning(
                "These are the questions of generated houses, since no data folder is set. For "
                "OpenEQA's own, add --data."
            )
        judged = {"graph_judge_protocol": "not the paper's"} if _EMIT in node_types else {}
        return {"questions": chosen, **judged}

    def _missing(self, questions: list[Question]) -> str | None:
        recordings = self._recordings()
        wanted = {question.history: question.source for question in questions}
        missing = [name for name, source in wanted.items() if not recordings.open(name, source)]
        return recordings.explain(missing) if missing else None

    def _recordings(self) -> Recordings:
        return Recordings(self._file or questions_file())

    def get_judge(
        self, split: str = "", dataset: str = "", node_types: Collection[str] = ()
    ) -> Judge:
        with_prompts = (folder for folder in data_folders() if find_file(PROMPT_FILES[0], folder))
        of_graph = (MATCH, MARK) if _EMIT in node_types else ()
        data = next(with_prompts, None)
        return open_answer_judge(data=data, optional=bool(of_graph), of_graph=of_graph)

    def begin(self, episode: Asked, seed: int) -> None:
        self._close_history()
        self._asked, self.answer, self.mark = episode, None, None

    @property
    def asked(self) -> Asked:
        while self._asked is None:
            self.restart()
        return self._asked

    def history(self) -> History:
        """Return the episode's history, or raise InputError if its frames are missing."""
        question, staged = self.asked.question, self.asked.staged
        if self._history is None and staged:
            self._history = Tour(self._stage, staged)
        elif self._history is None:
            self._history = self._recordings().open(question.history, question.source)
        if self._history is None:
            raise InputError(self._recordings().explain([question.history]))
        return self._history

    def observe(self) -> dict[str, Any]:
        return {"instruction": self.asked.instruction}

    def step(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        """Take the answer, which ends the episode."""
        self.answer = action
        return 0.0, True, False, {}

    def score(self) -> dict[str, float]:
        """Return the metrics of the mark that a judge inside the graph gave, if one did."""
        return {} if self.mark is None else {MATCH: (self.mark - 1) / 4, MARK: self.mark}

    async def shutdown(self) -> None:
        self._close_history()
        self._stage.close()

    def _close_history(self) -> None:
        if isinstance(self._history, Tour):
            self._history.close()
        self._history = None


def _question_of(staged: HouseQuestion) -> Question:
    return Question(
        question_id=staged.question_id,
        question=staged.question,
        answer=staged.answer,
        category=staged.category,
        history=staged.question_id,
        extra_answers=staged.extra_answers,
        source=GENERATED,
    )
