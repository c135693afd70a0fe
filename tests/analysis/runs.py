"""Run folders written directly, for outcomes that are quicker stated than played."""

from agentcanvas_flows.analysis.experiments import conclude_experiment
from agentcanvas_flows.runs.experiments import ExperimentFolder, ExperimentRecord
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.results import Episode, EpisodeResult, RunSpec, RunState

FAILED, NOT_RUN, REJECTED = "failed", "not run", "rejected"


def store(out, outcomes, scenes=10, first=0, episode=None, graph=None, loaded=None, **spec):
    """Each outcome is a success, a dict of metrics, or one of the words above. It gives the id."""
    episodes = [
        Episode(
            key=f"ep{index:04d}",
            episode_index=index,
            **{
                "episode_id": f"id{index}",
                "scene_id": f"scene{index % scenes}" if scenes else "",
                "content_hash": f"hash{index}",
            }
            | (episode or {}),
        )
        for index in range(first, first + len(outcomes))
    ]
    usual = {"graph_name": "agent", "graph_path": None, "request": {}, "env_nodeset": "env"}
    usual |= {"split": "val", "split_size": 100, "rates": [], "fingerprints": {}}
    graph = graph or {"nodes": [], "edges": []}
    folder = RunFolder.create(out, RunSpec(**usual | spec, episodes=episodes), graph)
    for each, outcome in zip(episodes, outcomes, strict=True):
        if outcome == NOT_RUN:
            continue
        # A failed episode's metrics must never be used.
        fields = {"status": "error", "error": "boom", "metrics": {"success": 1, "length": 0}}
        if outcome == REJECTED:
            fields["rejected"] = True
        elif outcome != FAILED:
            metrics = outcome if isinstance(outcome, dict) else {"success": outcome}
            fields = {"status": "completed", "metrics": metrics}
        folder.begin_attempt(each.key)
        folder.write_result(EpisodeResult(**dict(each), **fields))
    folder.write_state(RunState(status="completed", loaded=loaded))
    return folder.run_id


def experiment(out, runs, settings, tasks=("",), seeds=(0,), **fields):
    """The result of these runs, which go through the variants, then the tasks, then the seeds."""
    record = ExperimentRecord(
        variants=[{"label": f"v{n}", "overrides": each} for n, each in enumerate(settings)],
        tasks=[{"label": label} for label in tasks],
        seeds=list(seeds),
        **fields,
    )
    for slot, run in zip(record.slots, runs, strict=True):
        record.put(slot, run)
    return conclude_experiment(ExperimentFolder.create(out, record))
