import pytest

from tests.nodes.builtin.rig import fire

POSE = {"position": [1, 2.5, -3.256], "orientation": [0, -(0.5**0.5), 0, 0.5**0.5]}


def prompts(bench, template, *rows, **options):
    heard = fire(bench, "llmCall", *rows, profile="echo", template=template, **options)
    return [outputs["response"] for outputs in heard.outputs]


@pytest.mark.parametrize(
    ("template", "row", "prompt"),
    [
        (
            "{scene}|{plan}|{history}",
            {"scene": "hall", "plan": None},
            "hall|(no plan)|(no history)",
        ),
        ("{pos}|{position}", {"pose": POSE}, "1.00, 2.50, -3.26|1.00, 2.50, -3.26"),
        ("{heading}", {"pose": POSE}, "270.0"),
        ("{pos} {heading}", {"scene": ""}, "(no pos) (no heading)"),
        ('{"a": {}} {{scene}} {scene:>9}', {"scene": "x"}, '{"a": {}} {x} {scene:>9}'),
        ("{nowhere}", {"prompt": "as {it} is"}, "as {it} is"),
        ("{scene}", {"prompt": "", "scene": "hall"}, "hall"),
    ],
)
def test_words_are_filled_from_the_inputs(bench, template, row, prompt):
    assert prompts(bench, template, row) == [prompt]


def test_braces_in_an_input_stay_text(bench):
    row = {"scene": r"{plan} {step} {nowhere} \1", "plan": "{scene}"}
    assert prompts(bench, "{scene} / {plan}", row) == [r"{plan} {step} {nowhere} \1 / {scene}"]


def test_listed_ports_replace_the_usual_ones_and_the_step_counts(bench):
    ports = [{"name": "count", "wire_type": "ANY"}]
    assert prompts(bench, "{step}:{count}", {"count": 0}, {"count": 5}, ports=ports) == [
        "0:0",
        "1:5",
    ]
    assert "{scene}" in fire(bench, "llmCall", {"count": 0}, ports=ports, template="{scene}").error


def test_state_fills_the_words_that_no_input_does(bench):
    states = {
        "seen": {"type": "accumulator", "config": {"initial_value": ["bed", "{plan}"]}},
        "scene": {"type": "lastWrite", "config": {"initial_value": "stale"}},
        "tries": {"type": "counter"},
    }
    filled = prompts(bench, "{seen}|{scene}|{tries}", {"scene": "hall"}, states=states)
    assert filled == ["bed\n{plan}|hall|0"]


@pytest.mark.parametrize("states", [None, {"tries": {"type": "counter"}}])
def test_an_unknown_word_fails_the_node_by_name(bench, states):
    error = fire(bench, "llmCall", {"scene": "x"}, states=states, template="{sceen}").error
    assert "{sceen}" in error
    assert "Did you mean 'scene'?" in error


def test_a_wired_port_that_has_no_value_yet_is_a_known_word(bench):
    rows = [{"scene": "hall"}, {"scene": "den", "summary": "so far"}]
    assert prompts(bench, "{scene}: {summary}", *rows) == ["hall: (no summary)", "den: so far"]
