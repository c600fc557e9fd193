import pytest

from tests.support import case, skill, write_files


@pytest.fixture
def plugin(tmp_path):
    manifest = {"name": "demo", "userConfig": {"tone": {"type": "string", "title": "Tone", "description": "Tone."}}}
    write_files(tmp_path / "plugin", {".claude-plugin/plugin.json": manifest} | skill("tidy", "Be tidy.") | case())
    return tmp_path / "plugin"
