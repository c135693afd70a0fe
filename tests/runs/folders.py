"""A run folder in which nothing has been played yet."""

from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.results import Episode, RunSpec


def make_folder(out, count=1, split_size=None):
    spec = RunSpec(
        graph_name="walk",
        graph_path=None,
        request={},
        env_nodeset="grid",
        split="val",
        split_size=split_size or count,
        rates=[],
        episodes=[Episode(key=f"ep{index}", episode_index=index) for index in range(count)],
        fingerprints={},
    )
    return RunFolder.create(out, spec, {})
