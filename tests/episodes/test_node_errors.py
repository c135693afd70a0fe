"""Errors that a nodeset reports and goes on from, `--strict`, and how causes are grouped."""

import pytest

from agentcanvas_flows.runs.results import EpisodeResult
from tests.episodes.track import control, install

LOADING = """
    import logging
    from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet

    def complain(when):
        if when == "{when}":
            logging.getLogger(__name__).error("failed to load the detector")

    complain("import")

    class Idle(BaseCanvasNode):
        node_type = "shaky__idle"

        async def forward(self, inputs, ctx):
            return {{}}

    class Shaky(BaseNodeSet):
        name = "shaky"

        def get_tools(self):
            return [Idle()]

        async def initialize(self):
            complain("initialize")

        async def prepare(self, nodes):
            complain("" if vars(self) else "prepare")
            self.is_prepared = True
"""


@pytest.fixture
def bench(bench):
    return install(bench)


@pytest.mark.parametrize("when, workers", [("import", 1), ("initialize", 2), ("prepare", 2)])
def test_an_error_while_loading_fails_or_counts_in_every_episode(bench, when, workers):
    bench.write("nodesets/shaky.py", LOADING.format(when=when))
    path = bench.write("graphs/shaky.json", control({"idle": ("shaky__idle", {})}))
    (error,) = bench.run(path).errors
    assert "'shaky'" in error and "failed to load the detector" in error
    summary = bench.evaluate(path, worker_count=workers, allow_node_errors=True)
    assert (summary.status, summary.with_node_errors) == ("completed", 4)
    assert summary.coverage.endswith("4 with node errors")
    assert "failed to load the detector (in 4 episodes)" in summary.warnings[0]


def test_the_count_stands_beside_every_number(bench):
    run_id = bench.evaluate("logs_error", allow_node_errors=True).run_id
    rows = [line for line in bench.command("show", run_id).stdout.splitlines() if " to " in line]
    assert sum("4 with node errors" in row for row in rows) == 2
    (listed,) = bench.json("runs")["runs"]
    assert listed["with_node_errors"] == 4 and "4 with node errors" in listed["coverage"]
    assert "The detector did not load" in bench.command("export", run_id, "--to", "-").stdout


def test_strict_fails_what_is_in_doubt_and_nothing_else(bench):
    for name in ("logs_error", "acts_twice"):
        summary = bench.evaluate(name, strict=True, allow_node_errors=True, episode_count=1)
        assert (summary.status, summary.errors) == ("incomplete", 1)
        assert summary.episodes[0].error.startswith("With --strict")
    chatty = {"say": "logging.warning('took %d ms', 5 + ctx.step + ctx.episode_seed % 999)"}
    path = bench.write("graphs/chatty.json", control(chatty, "step.info > say"))
    summary = bench.evaluate(path, strict=True)
    assert summary.status == "completed"
    (warning,) = summary.warnings
    assert warning.endswith(" ms (in 4 episodes, with other numbers too)")


def test_a_measurement_named_error_is_no_error(bench):
    noting = {"note": "self._self_log('pose_error', 0.3) or self._self_log('error', None)"}
    assert bench.run(control(noting, "step.info > note")).warnings == []


def test_failures_of_one_node_are_grouped_by_their_cause(bench):
    summary = bench.evaluate("control", episode_count=1)
    causes = [
        *(f"Node 'a' failed at step {n}: KeyError: 'k{n}'" for n in range(6)),
        *(f"Node 'a' failed at step {n}: OutOfMemoryError: tried {n}.5 GiB" for n in range(2)),
        "The lane timed out after 5 s in node 'a' at step 1.",
    ]
    summary.episodes = [
        EpisodeResult(key=str(n), episode_index=n, status="error", error=e, failed_nodes=["a"])
        for n, e in enumerate(causes)
    ]
    groups = [[episode.episode_index for episode in group] for group in summary.failures()]
    assert groups == [[0], [6, 7], [8], [1], [2], [3], [4], [5]]


@pytest.mark.parametrize("hosted", [[], ["extra"]])
def test_a_librarys_error_is_counted_and_a_nodes_fails_whichever_logger_it_uses(bench, hosted):
    library = bench.write("site-packages/loud.py", "import logging\nlogging.error('no CUDA')")
    loud = {"say": f"__import__('runpy').run_path({str(library)!r}) and {{}}"}
    result = bench.run(control(loud, "step.info > say"), hosted=hosted)
    assert result.status == "done" and "no CUDA" in result.node_errors[0]
    for code in (
        "logging.getLogger('torch').critical('lost')",
        "setattr(own := logging.getLogger('own'), 'propagate', False) or own.error('lost')",
    ):
        result = bench.run(control({"say": code}, "step.info > say"), hosted=hosted)
        assert result.failed == ["say"] and "lost" in result.errors[0]


def test_an_error_that_an_agent_logs_as_it_loads_fails_the_episode(bench):
    path = bench.write("a.py", "import logging\nlogging.error('no weights')\nact = lambda obs: 0")
    (error,) = bench.run(f"{path}:act", env="gym:CartPole-v1").errors
    assert "'agent'" in error and "no weights" in error
