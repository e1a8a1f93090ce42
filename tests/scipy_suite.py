"""SciPy's own tests of the filters, read from the installed package and pointed at ours."""

import inspect
import random
import re
import warnings
from functools import partial
from importlib import import_module
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy._lib._array_api import array_namespace

MODULES = {
    "ndimage": "scipy.ndimage.tests.test_filters",
    "signal": "scipy.signal.tests.test_signaltools",
}
SIGNAL_CLASSES = re.compile(r"_?Test(Convolve|Correlate)")
LEFT_OUT = {
    "test_large_array": "It takes 2 GiB, and many seconds.",
}
"""The tests of our functions that are not run, each with its reason."""


def _load(package):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its marks are unknown here.
        return import_module(MODULES[package])


def _functions(module):
    """Each test function, after its class or None."""
    for name, member in vars(module).items():
        if name.startswith("test_") and inspect.isfunction(member):
            yield None, member
        elif name.startswith("Test") and inspect.isclass(member):
            methods = inspect.getmembers(member, inspect.isfunction)
            yield from ((member, each) for name, each in methods if name.startswith("test_"))


def _is_about_ours(package, owner, function):
    if package == "signal":
        return bool(owner and SIGNAL_CLASSES.match(owner.__name__))
    names = "|".join(import_module("convkern.ndimage").__all__)
    return bool(re.search(rf"ndimage\.({names})\b|_validate_complex", inspect.getsource(function)))


def collected(left_out=LEFT_OUT):
    """The parameters of `run`, for each test."""
    return [
        pytest.param((package, owner, function), id=f"{package}.{function.__qualname__}")
        for package in MODULES
        for owner, function in _functions(_load(package))
        if _is_about_ours(package, owner, function) and function.__name__ not in left_out
    ]


def _parameters(owner, function):
    """Each combination of the values that the test's marks give."""
    tables = []
    for mark in (*getattr(owner, "pytestmark", ()), *getattr(function, "pytestmark", ())):
        if mark.name == "parametrize":
            names, rows = mark.args
            names = re.findall(r"\w+", names) if isinstance(names, str) else names
            rows = (
                row.values if hasattr(row, "marks") else row if len(names) > 1 else [row]
                for row in rows
            )
            tables.append([dict(zip(names, row, strict=True)) for row in rows])
    return [{k: v for row in rows for k, v in row.items()} for rows in product(*tables)]


def run(test, monkeypatch, adapt=lambda function: function, most=None):
    """Runs a test on our functions, through `adapt`, with all or the `most` of its parameters."""
    package, owner, function = test
    module, theirs, ours = (
        _load(package),
        *(import_module(f"{p}.{package}") for p in ("scipy", "convkern")),
    )
    stand_ins = {name: adapt(getattr(ours, name)) for name in ours.__all__}
    for name in stand_ins.keys() & vars(module).keys():
        if getattr(module, name) is getattr(theirs, name):
            monkeypatch.setattr(module, name, stand_ins[name])
    monkeypatch.setattr(module, package, SimpleNamespace(**vars(theirs) | stand_ins))
    _ignore_wording(module, monkeypatch)

    by_identity = {id(getattr(theirs, name)): each for name, each in stand_ins.items()}
    fixtures = {"xp": array_namespace(np.empty(0)), "num_parallel_threads": 1}
    wanted = inspect.signature(function).parameters
    every = [
        {name: by_identity.get(id(value), value) for name, value in values.items()}
        for values in _parameters(owner, function)
        if not any(_is_another_filter(value, by_identity) for value in values.values())
    ]
    call = partial(function, owner()) if owner else function
    for values in random.Random(0).sample(every, min(most or len(every), len(every))):
        call(**{name: value for name, value in (fixtures | values).items() if name in wanted})


def _ignore_wording(module, monkeypatch):
    """Our errors and warnings have SciPy's types, and messages of their own."""

    def unmatched(expect):
        return lambda *args, match=None, **kwargs: expect(*args, **kwargs)

    lenient = {"raises": unmatched(pytest.raises), "warns": unmatched(pytest.warns)}
    monkeypatch.setattr(module, "pytest", SimpleNamespace(**vars(pytest) | lenient))
    monkeypatch.setattr(module, "assert_raises", lenient["raises"])


def _is_another_filter(value, ours):
    return (
        inspect.isfunction(value) and value.__module__.startswith("scipy") and id(value) not in ours
    )
