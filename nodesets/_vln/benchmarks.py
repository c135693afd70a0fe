"""What `agentcanvas score` and `export` reach through an env's `get_benchmarks`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentcanvas_flows.nodes import InputError, Score, ScoredPredictions, Scorer

from . import files
from .conventions import CONVENTIONS, DEFAULT_CONVENTION
from .datasets import DATASETS, Dataset
from .episode import Episode
from .graph import NavGraph, load_graph
from .metrics import score_discrete
from .predictions import gather, is_prediction, read_predictions, with_known_id
from .reading import is_one_language, missing_files, read_split
from .score_messages import goal_warnings, id_faults, naming, refuse_faults
from .submissions import stored_dataset, submission

_MAX_WORKERS = 8


@dataclass(frozen=True)
class Benchmark:
    """All but `score_files`, which differs between viewpoints and continuous space."""

    dataset: Dataset

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def submission_suffix(self) -> str:
        return ".jsonl" if self.name == "rxr_ce" else ".json"

    def is_called(self, name: str) -> bool:
        return DATASETS.get(name) == self.dataset

    def was_played_in(self, episode_folder: Path) -> bool:
        return stored_dataset(episode_folder) == self.name

    def is_partial(self, split: str) -> bool:
        return is_one_language(self.dataset, split)

    def submission(self, episode_folders: Sequence[Path], file_name: str) -> str:
        return submission(
            self.dataset, episode_folders, ".jsonl" in Path(file_name.lower()).suffixes
        )

    def score(
        self, file: Path, split: str, data: Path | None, convention: str | None, subset: bool
    ) -> ScoredPredictions:
        return self.score_files([file], split, data, convention, subset)

    def score_files(
        self,
        sources: Sequence[Path],
        split: str,
        data: Path | None,
        convention: str | None,
        subset: bool,
    ) -> ScoredPredictions:
        raise NotImplementedError

    def episodes_to_score(
        self, split: str, data: Path | None
    ) -> tuple[dict[str, Episode], list[str]]:
        """Return the split's episodes by id, and any warning about their ground truth."""
        listed, note = read_split(self.dataset, split, data)
        episodes = {e.episode_id: e for e in listed}
        if not all(episode.scorable for episode in episodes.values()):
            raise InputError(
                f"Split {split} withholds its goals, so only the leaderboard can score it. "
                "`agentcanvas export RUN_ID --format leaderboard` writes the file to submit."
            )
        return episodes, [note] if note else []


def score_each(
    function: Callable[[Episode], Score],
    episodes: Sequence[Episode],
    sources: Sequence[Path],
    faults: list[str],
) -> dict[str, Score]:
    """Return each episode's score, by id. Refuse the file if it has faults or an illegal walk."""
    scorer = Scorer(function, workers=min(_MAX_WORKERS, os.cpu_count() or 1))
    scores = {e.episode_id: score for e, score in zip(episodes, scorer.score_all(episodes))}
    illegal = [f"{name}: {score.error}" for name, score in scores.items() if score.error]
    refuse_faults(sources, faults, illegal, len(illegal) < len(scores))
    return scores


class DiscreteBenchmark(Benchmark):
    def score_files(
        self,
        sources: Sequence[Path],
        split: str,
        data: Path | None,
        convention: str | None,
        subset: bool,
    ) -> ScoredPredictions:
        rules = CONVENTIONS[convention or DEFAULT_CONVENTION]
        gathered = gather(sources, is_prediction)
        predictions = read_predictions(gathered)
        episodes, warnings = self.episodes_to_score(split, data)
        unscored = {name: e for e in episodes.values() for name in e.unscored_ids}
        every = {**unscored, **episodes}
        predictions = [with_known_id(prediction, self.name, every) for prediction in predictions]
        ignored = [p.episode_id for p in predictions if p.episode_id in unscored]
        predictions = [p for p in predictions if p.episode_id not in unscored]
        faults = id_faults(((p.episode_id, p.file) for p in predictions), episodes, split, subset)
        known = {p.episode_id: p for p in predictions if p.episode_id in episodes}
        scans = {episodes[episode_id].scan for episode_id in known}
        files.refuse_missing(missing_files(self.dataset, split, data, scans))
        graphs = {scan: load_graph(scan, data) for scan in scans}

        def score_path(episode: Episode) -> Score:
            guess, graph = known[episode.episode_id], graphs[episode.scan]
            path, object_id = guess.viewpoints, guess.object_id
            return Score(score_discrete(self.dataset, episode, path, graph, rules, object_id))

        chosen = [episode for name, episode in episodes.items() if name in known]
        scores = {n: s.metrics for n, s in score_each(score_path, chosen, sources, faults).items()}
        jumping = [n for n in scores if _jumps(known[n].viewpoints, graphs[episodes[n].scan])]
        warnings += gathered.warnings
        warnings += naming(
            ("Fourth instructions", ignored, "They are left out, as by the official scorer."),
            (
                "Episodes with jumps between non-neighbours",
                jumping,
                "The graph distance is charged.",
            ),
        ) + goal_warnings(scores)
        if self.name == "reverie" and not any(p.has_object_field for p in predictions):
            warnings.append("No prediction has a predObjId, so rgs and rgspl are 0.")
        scenes = {name: episodes[name].scan for name in scores}
        return ScoredPredictions(scores, len(episodes), rules.name, warnings, scenes)


def _jumps(path: list[str], graph: NavGraph) -> bool:
    return any(a != b and b not in graph.neighbours[a] for a, b in zip(path, path[1:]))


DISCRETE_BENCHMARKS = tuple(DiscreteBenchmark(d) for d in DATASETS.values() if not d.continuous)
