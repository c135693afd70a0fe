"""Which episodes a request means, and how the env's panel is told."""

import pytest

import agentcanvas_flows as acf
from tests.evaluation.quiz_bench import QUESTIONS, noted, set_up_quiz

REFUSED = [
    ({"episodes_count": 2}, "no option 'episodes_count'. Did you mean 'episode_count'"),
    ({"split": "tset"}, "no split 'tset'. Did you mean 'test'"),
    ({"dataset": "newer"}, "no dataset 'newer'. Did you mean 'new'"),
    ({"selectors": {"topics": "doors"}}, "no selector 'topics'. Did you mean 'topic'"),
    ({"selectors": {"topic": "ghosts"}}, "no episodes for split 'val', topic 'ghosts'"),
    ({"selectors": {"level": "hard", "topic": "doors"}}, "chose level 'easy', not 'hard'. Setting"),
    ({"selectors": {"episode_index": 1}}, "cannot name episode_index"),
    ({"episode_count": 0}, "selection is empty"),
    ({"episode_indices": []}, "selection is empty"),
    ({"episode_count": 4}, "--episodes 4 is out of range: split 'val' has 3"),
    ({"episode_count": 2, "start_episode_index": 2}, "--episodes 2 from 2 is out of range"),
    ({"start_episode_index": 3}, "Episode 3 is out of range: split 'val' has 3"),
    ({"episode_indices": [-1]}, "Episode -1 is out of range"),
    ({"episode_indices": [1, 1]}, "Episode 1 is selected twice"),
    ({"episode_count": 2, "episode_selectors": [{}]}, "1 entries for 2 episodes"),
    ({"episode_selectors": [{"topic": "ghosts"}]}, "split 'val', topic 'ghosts' has 0 episodes"),
    (
        {
            "episode_indices": [0, 0],
            "episode_selectors": [
                {"task_id": "a", "level": "hard"},
                {"level": "hard", "task_id": "a"},
            ],
        },
        "Episode 0 is selected twice",
    ),
]


@pytest.mark.parametrize(("request_fields", "message"), REFUSED)
def test_a_bad_selection_is_refused_before_a_run_exists(request_fields, message, bench):
    set_up_quiz(bench)
    with pytest.raises(acf.InputError, match=message):
        bench.evaluate("quiz", **request_fields)
    assert not bench.out.exists()


def test_a_listed_episode_keeps_an_id_and_an_instruction_that_look_like_keys(bench):
    listed = [
        {"episode_id": f"sk-kitchen000000000000{n}", "instruction": f"sk-passage0000000000000{n}"}
        for n in range(2)
    ]
    set_up_quiz(bench, listed)
    played = bench.evaluate("quiz").episodes
    assert [e.model_dump(include={"episode_id", "instruction"}) for e in played] == listed


def test_a_panel_that_falls_back_is_not_blamed_on_the_selectors_order(bench):
    set_up_quiz(bench)
    source = bench.workspace / "nodesets/quiz.py"
    falling_back = 'self.chosen[name] = "val" if name == "split" else value'
    source.write_text(source.read_text().replace("self.chosen[name] = value", falling_back))
    with pytest.raises(acf.InputError, match="data of 'test' is missing") as refusal:
        bench.run("quiz", split="test")
    assert "order" not in str(refusal.value)


def test_selectors_reach_the_panel_in_order_for_every_episode(bench):
    set_up_quiz(bench)
    summary = bench.evaluate(
        "quiz",
        selectors={"topic": "doors"},
        split="test",
        dataset="new",
        episode_indices=[2, 2],
        episode_selectors=[{"level": "hard", "topic": "rooms"}, {"level": "easy"}],
    )
    assert "of test with dataset new" in summary.coverage and "topic" not in summary.coverage
    common, commit = [["dataset", "new"], ["split", "test"]], [["episode_index", 2], "play"]
    assert noted(bench, "panel")[-12:] == [
        *(*common, ["topic", "rooms"], ["level", "hard"], *commit),
        *(*common, ["topic", "doors"], ["level", "easy"], *commit),
    ]
    assert {name: task.metrics["success"].mean for name, task in summary.by_task.items()} == {
        '{"dataset": "new", "level": "hard", "split": "test", "topic": "rooms"}': 0,
        '{"dataset": "new", "level": "easy", "split": "test", "topic": "doors"}': 1,
    }


def test_a_task_counts_its_own_failures(bench):
    set_up_quiz(bench, failures={1: 1})
    summary = bench.evaluate("quiz", episode_selectors=[{"task_id": task} for task in "aab"])
    tasks = {n: (t.total, t.errors, t.metrics["success"].mean) for n, t in summary.by_task.items()}
    assert tasks == {"a": (2, 1, 0.5), "b": (1, 0, 1.0)}


def test_each_episode_has_its_own_budget_and_so_its_own_time_limit(bench):
    set_up_quiz(bench, [{"budget": 1, "takes_s": 600}, {"budget": 600, "takes_s": 1.2}, {}])
    summary = bench.evaluate("quiz", per_step_budget_sec=1)
    graph_budget = acf.load_graph("quiz", workspace=bench.workspace).budget
    assert [(e.step_budget, e.status) for e in summary.episodes] == [
        (1, "error"),
        (600, "completed"),
        (graph_budget, "completed"),
    ]
    assert summary.episodes[0].failed_nodes == ["score"]


def test_retries_are_limited_and_a_late_success_is_announced(bench):
    set_up_quiz(bench, [*QUESTIONS, {}], failures={2: 2, 3: 3})
    summary = bench.evaluate("quiz", start_episode_index=1, retries=2)
    assert noted(bench, "played") == [1, 2, 2, 2, 3, 3, 3]
    assert summary.status == "incomplete"
    assert summary.coverage == "3 of 4 episodes of val, 1 failed, 1 repeated after failing"
    assert any(w.startswith("1 ") and "only after failing" in w for w in summary.warnings)


@pytest.mark.glossary("Episode", "Split")
def test_a_score_names_the_splits_that_were_played(bench):
    summary = bench.evaluate("my_env_graph", episode_selectors=[{"split": "val_seen"}])
    assert summary.split == "val_seen"
