import pytest

from agentcanvas_flows import GraphError
from tests.nodes.builtin.rig import fire

TURNS = {"choices": "left, right,stop"}
REGEX, FIELD = {"mode": "regex", "default": "?"}, {"mode": "json_field", "default": "?"}


@pytest.mark.parametrize(
    ("config", "text", "value", "index", "rest"),
    [
        (TURNS, "not left\nRIGHT now\n \n", "right", 1, "not left\n now"),
        (TURNS, "stop here\nthanks", "stop", 2, "here\nthanks"),
        ({"choices": "a.b,(c)"}, "axb (c)", "(c)", 1, "axb"),
        (REGEX | {"pattern": "go: (.+)!"}, "So GO: up\nhigh! ", "up\nhigh", -1, "So"),
        (REGEX | {"pattern": r"\d+"}, "12 steps", "12", -1, "steps"),
    ],
)
def test_a_choice_or_pattern_is_cut_out_of_the_text(bench, config, text, value, index, rest):
    heard = fire(bench, "textParse", {"text": text}, **config)
    assert heard.outputs == [{"value": value, "index": index, "rest": rest}]
    assert heard.logged("usage") == []


def test_of_several_choices_the_first_listed_wins_and_the_reply_is_counted(bench):
    heard = fire(bench, "textParse", {"text": "right or left,\nright"}, **TURNS, scan="full_text")
    assert heard.outputs == [{"value": "left", "index": 0, "rest": "right or ,\nright"}]
    assert heard.logged("usage") == [{"ambiguous_replies": 1}]


@pytest.mark.parametrize(
    ("choices", "values"),
    [
        (
            "A,B,C,D",
            {
                "Answer: C": "C",
                "It is a chair, so (b).": "B",
                "A chair stands there. **D**": "D",
                "A is right": "A",
                "a": "A",
                "I'd look again": "",
            },
        ),
        ("yes,no", {"I do not know": "", "_No_.": "no", "My eyes say no": "no"}),
        ("turn,turn left", {"Turn **left**": "turn left", "turn_right": "", "turn!": "turn"}),
        ("1,2,12", {"Way 12": "12", "2.5 m": "", "Take 2.": "2"}),
        (
            "ACTION: STOP,ACTION: LEFT",
            {
                "Not ACTION: STOP yet.\n```\nACTION: LEFT\n```": "ACTION: LEFT",
                "**ACTION:** LEFT": "ACTION: LEFT",
            },
        ),
    ],
)
def test_a_choice_is_matched_as_whole_words(bench, choices, values):
    heard = fire(bench, "textParse", *({"text": text} for text in values), choices=choices)
    assert [outputs["value"] for outputs in heard.outputs] == list(values.values())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": {"b": 0}}', "0"),
        ('```json\n{"a": {"b": false}}\n```', "False"),
        ('Sure: {"a": {"b": ["x"]}}.', "['x']"),
    ],
)
def test_a_json_field_is_found_by_its_dotted_path(bench, text, value):
    heard = fire(bench, "textParse", {"text": text}, **FIELD, json_key="a.b")
    assert heard.outputs == [{"value": value, "index": -1, "rest": text}]


@pytest.mark.parametrize(
    ("config", "text", "value", "index"),
    [
        (TURNS, "onward", "", -1),
        (TURNS | {"default": "stop"}, "onward", "stop", 2),
        (REGEX | {"pattern": r"\d"}, "none", "?", -1),
        (FIELD | {"json_key": "a"}, '{"a": null}', "?", -1),
        (FIELD | {"json_key": "a.b"}, '{"a": [1]}', "?", -1),
        (FIELD | {"json_key": "a"}, "} broken {", "?", -1),
    ],
)
def test_each_use_of_the_default_is_counted(bench, config, text, value, index):
    heard = fire(bench, "textParse", {"text": text}, **config)
    assert heard.outputs == [{"value": value, "index": index, "rest": text}]
    assert heard.logged("usage") == [{"unparsed_replies": 1}]


@pytest.mark.parametrize(
    ("config", "said"),
    [({"mode": "regexp"}, "Did you mean 'regex'"), (REGEX | {"pattern": "("}, "'pattern'")],
)
def test_a_bad_mode_or_pattern_is_refused_before_the_run(bench, config, said):
    with pytest.raises(GraphError, match=said):
        fire(bench, "textParse", {"text": ""}, **config)


def histories(bench, *entries, **config):
    heard = fire(bench, "historyLog", *({"entry": entry} for entry in entries), **config)
    return [outputs["history"] for outputs in heard.outputs]


def test_the_history_skips_blanks_and_says_how_much_it_omits(bench):
    assert histories(bench, " ", " a\n", "{step}", "", "c", max_entries="2") == [
        "(no history yet)",
        "Step 1: a",
        "Step 1: a\nStep 2: {step}",
        "Step 1: a\nStep 2: {step}",
        "(...1 earlier steps omitted)\nStep 2: {step}\nStep 4: c",
    ]


@pytest.mark.parametrize(
    ("template", "line"), [("{entry}@{step}", "a@0"), ("{oops}", "Step 0: a"), ("{", "Step 0: a")]
)
def test_a_history_line_follows_its_template_unless_that_is_broken(bench, template, line):
    assert histories(bench, "a", template=template) == [line]
