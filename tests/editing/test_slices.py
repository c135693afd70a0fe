from dataclasses import replace

import pytest

from agentcanvas_flows.editing.saving import ConflictError
from agentcanvas_flows.editing.sources import (
    Segment,
    SourceSyntaxError,
    function_source,
    read_slice,
    write_slice,
)
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.nodes.builtin.python_code import Code

SOURCE = """\
import functools
NAME = "café"
\f
@functools.cache
def inner():
    return 1

def unrelated():
    return 2

def outer():
    return inner()

class Node:
    value = outer()"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_bytes(SOURCE.encode())
    return tmp_path / "mine.py"


def edit(file, old, new):
    read = read_slice(file, "Node")
    write_slice(
        file, read.mtime_ns, [replace(s, text=s.text.replace(old, new)) for s in read.segments]
    )


def test_a_slice_holds_the_globals_the_class_and_what_it_uses_at_any_remove(file):
    assert [
        (s.kind, s.name, s.start_line, s.end_line) for s in read_slice(file, "Node").segments
    ] == [
        ("globals", "globals", 1, 2),
        ("function", "inner", 4, 6),
        ("function", "outer", 11, 12),
        ("class", "Node", 14, 15),
    ]


def test_a_methods_slice_holds_the_methods_that_it_uses_and_no_others(file):
    methods = {"step": "self.move(Node)", "score": "0", "move": "inner()"}
    file.write_text(SOURCE + "".join(f"\n    def {n}(self): {b}" for n, b in methods.items()))
    found = [(s.name, s.start_line) for s in read_slice(file, "Node.step").segments]
    assert found == [("globals", 1), ("inner", 4), ("Node.step", 16), ("Node.move", 18)]


def test_only_a_saved_graph_reaches_a_function_outside_the_workspace(file, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    for name in (str(file), "../mine.py"):
        code = Code(name="outer", file=name)
        assert function_source(code, workspace, is_saved=True).editable() == file
        with pytest.raises(InputError, match="outside the workspace"):
            function_source(code, workspace, is_saved=False)
    with pytest.raises(InputError, match="not a Python file"):
        function_source(Code(name="x", file=".env"), workspace, is_saved=True)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_an_edit_keeps_line_endings_encoding_and_permissions(file, ending, encoding):
    def saved(text):
        head = "# coding: latin-1\n" * (encoding == "latin-1")
        return (head + text).replace("\n", ending).encode(encoding)

    file.write_bytes(saved(SOURCE))
    file.chmod(0o750)
    edit(file, "return 1", "é = 3\n    return é")
    assert file.read_bytes() == saved(SOURCE.replace("return 1", "é = 3\n    return é"))
    assert file.stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("broken", ["return (", "return 1\nreturn 2", "return '\0'"])
def test_a_syntax_error_saves_nothing(file, broken):
    with pytest.raises(SourceSyntaxError, match=r"mine\.py, line"):
        edit(file, "return 1", broken)
    assert file.read_bytes() == SOURCE.encode()


def test_the_second_of_two_editors_is_refused(file):
    read = read_slice(file, "Node")
    edit(file, "return 1", "return 3")
    with pytest.raises(ConflictError):
        write_slice(file, read.mtime_ns, read.segments)
    assert b"return 3" in file.read_bytes()


@pytest.mark.parametrize("ranges", [[(0, 1)], [(3, 2)], [(1, 16)], [(1, 4), (4, 6)]])
def test_ranges_outside_the_file_or_overlapping_are_refused(file, ranges):
    segments = [Segment(start_line=a, end_line=b, text="") for a, b in ranges]
    with pytest.raises(InputError, match="cannot be replaced"):
        write_slice(file, file.stat().st_mtime_ns, segments)


def test_a_file_that_does_not_parse_is_offered_whole(file):
    file.write_text("class Node(\n    pass\n")
    assert [s.text for s in read_slice(file, "Node").segments] == ["class Node(\n    pass\n"]
