"""Runs Python with only some of the installed distributions importable."""

import os
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement


def link_requirements(requirements, site, extras=("",), visited=None):
    """Symlinks into `site` the distributions that pip would install for `requirements`."""
    visited = set() if visited is None else visited
    for requirement in map(Requirement, requirements):
        marker, key = requirement.marker, (requirement.name, *sorted(requirement.extras))
        if key in visited or (marker and not any(marker.evaluate({"extra": e}) for e in extras)):
            continue
        visited.add(key)
        distribution = metadata.distribution(requirement.name)
        for entry in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / entry).is_symlink():
                (site / entry).symlink_to(distribution.locate_file(entry))
        link_requirements(distribution.requires or [], site, ("", *requirement.extras), visited)


def run_isolated(script, site, directory):
    """Runs `script` in `directory` with `site` in place of site-packages, and returns stdout."""
    command, environment = [sys.executable, "-S", "-c", script], {"PYTHONPATH": str(site)}
    process = subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
