"""The parsed templates in the cache."""

import jinja2
import pytest

from convkern.ir.dtype import DType
from convkern.ir.program import Launch
from convkern.jit import render
from convkern.jit.parsed import TEMPLATES

DELAY = Launch("common/delay.cu", {}, {}, blocks=1, threads=1, scalars={"seconds": DType.FLOAT32})


@pytest.fixture
def render_afresh(tmp_path, monkeypatch):
    """As a new process would, on one cache folder."""
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))

    def text():
        render._environment.cache_clear()
        return render.render(DELAY).source

    return text


def test_a_second_process_parses_nothing(render_afresh, monkeypatch):
    first = render_afresh()
    monkeypatch.setattr(jinja2.Environment, "compile", None)
    assert render_afresh() == first


def test_one_that_others_could_have_written_is_parsed_again(render_afresh, monkeypatch):
    first = render_afresh()
    for entry in TEMPLATES.entries():
        entry.path.chmod(0o666)
    monkeypatch.setattr(jinja2.bccache.Bucket, "bytecode_from_string", None)
    assert render_afresh() == first


def test_a_damaged_one_is_parsed_again(render_afresh):
    first = render_afresh()
    assert TEMPLATES.entries()
    for entry in TEMPLATES.entries():
        entry.path.write_bytes(entry.path.read_bytes()[:-9])
    assert render_afresh() == first
