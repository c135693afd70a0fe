import pytest

from agentcanvas_flows.runs.numerals import without_numbers


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("req_011CXk9aB", "req_fQzLmaa"),
        ("3fa85f64-5717-4562-b3fc-2c963f66afa6", "00000000-aaaa-4bbb-8ccc-123456789012"),
        ("{'request_id': 'abc'}", "{'request_id': 'x-9'}"),
        ("Request ID: 7Hq2", "Request ID: zz81"),
        ("trace 9f86d081884c", "trace 123456789012"),
        ("msg_01XFDUDYJgAACzvnptvVoYEL", "msg_01Aq9w938a90dw8qAq9w938a"),
    ],
)
def test_messages_that_differ_in_a_generated_id_are_of_one_kind(one, other):
    assert without_numbers(f"Overloaded ({one}).") == without_numbers(f"Overloaded ({other}).")


def test_names_with_digits_are_kept():
    text = "llm_2 could not load resnet50 or float32: the request id is missing"
    assert without_numbers(text) == text
