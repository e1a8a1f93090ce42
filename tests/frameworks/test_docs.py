"""The examples in the docs, on whichever device there is."""

import pytest

from tests.frameworks.examples import run_example


@pytest.mark.parametrize("page", ["pytorch.md", "jax.md", "streaming.md", "dask.md"])
def test_the_example_runs(page):
    assert "finished" in run_example(page)
