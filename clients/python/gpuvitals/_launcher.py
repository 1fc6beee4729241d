"""Which rank of which run this process is, from its launcher's variables."""

from __future__ import annotations

import os
from pathlib import Path

# The innermost launcher comes first: torchrun and mpirun pass Slurm's variables on.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


def rank() -> int | None:
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), None)


def run() -> str:
    """A name on which the ranks of one launch agree."""
    variable = os.environ.get
    if given := variable("GPUVITALS_RUN"):
        return given
    # Its value is no name: by default it is "none".
    if variable("TORCHELASTIC_RUN_ID"):
        return f"torchrun-{_parent()}-{variable('TORCHELASTIC_RESTART_COUNT', '0')}"
    if namespace := variable("PMIX_NAMESPACE"):
        return namespace
    if job := variable("SLURM_JOB_ID"):
        return f"slurm-{job}-{variable('SLURM_STEP_ID', 'batch')}"
    return os.urandom(6).hex() if rank() is None else f"launch-{_parent()}"


def _parent() -> str:
    """The parent's process ID and start time. In containers, the ID alone repeats."""
    parent = os.getppid()
    try:
        started = Path(f"/proc/{parent}/stat").read_bytes().rpartition(b")")[2].split()[19]
    except OSError:
        return str(parent)
    return f"{parent}-{started.decode()}"
