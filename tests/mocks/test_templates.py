import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.mocks.templates import FixtureError, render
from tests.mocks.support import call, server, session

seeded = settings(derandomize=True, deadline=None, database=None)
tricky_text = st.lists(st.sampled_from(["{{input.a}}", "{{file:x}}", "\\1", "{", "}", "é", "\n"])).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | tricky_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1"), inner, max_size=3),
    max_leaves=6,
)


def rendered(body, arguments, **options):
    mock = server(body, **options)
    return render(mock, mock.tools[0], arguments)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    root = tmp_path_factory.mktemp("plugin")
    files = {
        "secret.txt": "SECRET",
        "mocks/srv/t.md": "SECRET",
        "mocks/srv/fixtures/a.txt": "\ufeffsuite {{input.a}}",
        "mocks/srv/fixtures/b.txt": "suite",
        "case/mocks/srv/fixtures/b.txt": "case",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "mocks/srv/fixtures/link.txt").symlink_to(root / "secret.txt")
    (root / "mocks/srv/fixtures/loop.txt").symlink_to("loop.txt")
    return root / "mocks/srv", root / "case/mocks/srv"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("{{input.s}} {{ input.n }} {{input.none}} [{{input.absent}}]", "é 1 null []"),
        ("{{input.o}} {{input.o.l.0}} [{{input.o.l.-1}}] [{{input.s.0}}]", '{"l":[true]} true [] []'),
        ("{{input}} {{foo}} {{input.o.l[0]}}", "{{input}} {{foo}} {{input.o.l[0]}}"),
        ('{"a":{"n":{{input.n}}}}', '{"a":{"n":1}}'),
        ("{{file:fixtures/a.txt}}", "suite {{input.a}}"),
        ("{{ file: fixtures/{input.name}.txt }}", "suite"),
    ],
)
def test_placeholders(body, text, layers):
    arguments = {"s": "é", "n": 1.0, "none": None, "o": {"l": [True]}, "name": "b"}
    assert rendered(body, arguments, folders=layers) == text


@pytest.mark.parametrize(
    "name", ["absent", "fixtures", "../../secret.txt", "fixtures/link.txt", "fixtures/loop.txt", "t.md", "x" * 300]
)
def test_a_fixture_that_cannot_be_served_is_a_tool_error(name, layers):
    mocks, _ = session(server("{{file:" + name + "}}", folders=layers))
    answer = call(mocks)
    assert answer.startswith("error: ")
    assert str(layers[0].parent) not in answer and mocks.aborted is None


@seeded
@given(st.lists(st.sampled_from(["..", "/", "\\", "\0", "fixtures", "link.txt", "secret.txt", "t.md"])).map("".join))
def test_no_input_leads_to_a_file_that_is_not_a_fixture(layers, name):
    for body in "{{file:{input.a}}}", "{{file:fixtures/{input.a}}}", "{{file:{input.a}/{input.a}/secret.txt}}":
        with pytest.raises(FixtureError):
            rendered(body, {"a": name}, folders=layers)


@seeded
@given(values)
def test_an_input_is_filled_in_once_and_whole(value):
    text = rendered("<{{input.a}}>", {"a": value})[1:-1]
    assert (text if isinstance(value, str) else json.loads(text)) == value


@seeded
@given(st.text("{} .:input\n\\").filter(lambda body: "input." not in body))
def test_a_body_without_placeholders_is_served_as_written(body):
    assert rendered(body, {"input": 1}) == body
