"""The examples in the docs that need no GPU."""

import pytest

from tests.frameworks.examples import distributions_for, example, run_with_only


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.parametrize("name", ["pytorch", "jax", "streaming", "dask", "scipy"])
def test_the_example_runs_with_what_its_page_installs(name, tmp_path):
    page = f"docs/{name}.md"
    run_with_only(distributions_for(page), example(page), tmp_path)


def test_what_a_page_does_not_install_is_missing(tmp_path):
    with pytest.raises(AssertionError, match="No module named 'dask'"):
        run_with_only(distributions_for("README.md"), example("docs/dask.md"), tmp_path)
