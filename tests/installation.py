"""What `pip install` would leave in a new environment, made of links into the present one."""

import csv
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path, PurePath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def closure(*requirements):
    """The names of the distributions that these requirements bring, convkern aside."""
    seen, waiting = set(), [*map(Requirement, requirements)]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, _requires(name, extra))
                waiting += (n for n in needs if not n.marker or n.marker.evaluate({"extra": extra}))
    return {name for name, _ in seen} - {"convkern"}


def install(folder, names):
    """Makes an environment with just these distributions, and returns its interpreter."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    found = {canonicalize_name(each.name): each for each in reversed([*metadata.distributions()])}
    others = (each for name, each in found.items() if name not in names)
    shared = {parent for each in others for file in _files(each) for parent in file.parents}
    for distribution in (found[name] for name in names if name in found):
        for path in {_outermost(file, shared) for file in _files(distribution)}:
            if not (site / path).is_symlink():
                (site / path).parent.mkdir(parents=True, exist_ok=True)
                (site / path).symlink_to(distribution.locate_file(path))
    return folder / "bin" / "python"


def file_names(names):
    """The names of all the files in these distributions."""
    found = (each for name in names for each in metadata.distributions(name=name))
    return {file.name for each in found for file in _files(each)}


def _requires(name, extra):
    if name == "convkern":
        return PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
    return [need for each in metadata.distributions(name=name) for need in each.requires or ()]


def _files(distribution):
    """Those in site-packages. `Distribution.files` would look at each on the disk."""
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    return [PurePath(path) for path, *_ in rows if not path.startswith(("..", "/"))]


def _outermost(file, shared):
    """The largest folder around a file that is not shared, or else the file."""
    return next((folder for folder in reversed(file.parents[:-1]) if folder not in shared), file)
