"""Pretrains a model. The same command resumes the run, which ends by writing DIR/export.

    python -m experiments.train --config=quick --workdir=DIR [--config.KEY=VALUE ...]

JAX is imported only inside functions, because each data worker imports this module again.
"""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from exf_jax.allocator import keep_freed_memory
from exf_jax.errors import UserError, report_user_errors, require_extra
from exf_jax.training.signals import Interrupted

if TYPE_CHECKING:
    from ml_collections import ConfigDict

CONFIG_DIRECTORY = Path(__file__).parent / "configs"
CLUSTERS = ("auto", "slurm", "ompi", "gcetpu", "gketpu", "k8s")


class ConfigArgumentParser(argparse.ArgumentParser):
    """A parser with `--config` and one-line errors. Overrides are its unknown arguments."""

    def __init__(self, module: str, description: str) -> None:
        super().__init__(
            prog=f"python -m {module}",
            description=description,
            epilog="Override any key of the config, as in --config.optimizer.learning_rate=1e-3.",
            allow_abbrev=False,
        )
        names = ", ".join(list_shipped_configs())
        self.add_argument("--config", required=True, help=f"{names}, or FILE.py[:VARIANT]")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")


def parse_arguments(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the command's flags, and the remaining arguments, which override the config."""
    parser = ConfigArgumentParser(
        "experiments.train", "Pretrain a model. Run the same command again to resume."
    )
    add = parser.add_argument
    add("--workdir", help="a directory or a gs:// path, for checkpoints, metrics and the export")
    add("--profile", action="store_true", help="trace five steps into WORKDIR/tensorboard")

    add = parser.add_argument_group("planning without the hardware").add_argument
    add("--dry-run", "--dry_run", action="store_true", help="print the cost of a step, and exit")
    add("--devices", type=int, metavar="N", help="the device count (default 1)")
    add("--accelerator", metavar="h100", help="compile the step for this device; needs [cuda]")
    add("--dump-hlo", "--dump_hlo", type=Path, metavar="FILE", help="save the optimised program")

    add = parser.add_argument_group("several hosts (run the same command on each)").add_argument
    add("--cluster", choices=CLUSTERS, help="detect the hosts of this kind of cluster")
    add("--coordinator", metavar="HOST:PORT", help="without --cluster: the address of process 0")
    add("--num-processes", "--num_processes", type=int, metavar="N", help="the process count")
    add("--process-id", "--process_id", type=int, metavar="I", help="this process's id, from 0")
    add("--heartbeat", type=int, default=100, metavar="S", help="the timeout for a silent host")

    flags, overrides = parser.parse_known_args(arguments)
    if not flags.dry_run:
        for name in ("devices", "accelerator", "dump_hlo"):
            if getattr(flags, name) is not None:
                parser.error(f"--{name.replace('_', '-')} requires --dry-run")
        if flags.workdir is None:
            parser.error("pass --workdir=DIR")
    if flags.dump_hlo and not flags.accelerator:
        parser.error("--dump-hlo requires --accelerator, the device to compile for")
    return flags, overrides


def list_shipped_configs() -> list[str]:
    """Returns the names of the pretraining configs in `CONFIG_DIRECTORY`."""
    return sorted({path.stem for path in CONFIG_DIRECTORY.glob("*.py")} - {"__init__", "finetune"})


def find_config(name: str) -> str:
    """Resolves the value of `--config` to an argument for `load_config`.

    Raises:
        UserError: If `name` is neither a shipped config nor an existing file.
    """
    stem, separator, variant = name.partition(":")
    if stem in list_shipped_configs():
        return f"{CONFIG_DIRECTORY / stem}.py{separator}{variant}"
    if ".py:" not in name and not Path(name).is_file():
        names = ", ".join(list_shipped_configs())
        raise UserError(f"there is no config {name}: name {names}, or a file")
    return name


def build_config(name: str, overrides: list[str]) -> "ConfigDict":
    """Loads the config that `--config` names, and applies the `--config.KEY=VALUE` arguments."""
    require_extra("train", "grain", "ml_collections", "optax", "orbax", "tensorboardX")
    from exf_jax.training.config import apply_flags, load_config

    return apply_flags(load_config(find_config(name)), overrides)


@contextmanager
def handle_training_errors() -> Iterator[None]:
    """Ends a training command with one line for a user error, a signal or a second Ctrl-C."""
    # Orbax logs the traceback of a failed save, which is then reported in one line.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    try:
        with report_user_errors():
            yield
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        sys.exit(interruption.exit_code)
    except KeyboardInterrupt:
        print("Stopped without saving. Run the same command to resume.", file=sys.stderr)
        sys.exit(130)


def _print_dry_run(flags: argparse.Namespace, config: "ConfigDict") -> None:
    import jax

    from exf_jax.training.dry_run import run_dry_run

    jax.config.update("jax_platforms", "cpu")  # Allocates no memory on a GPU that is in use.
    device_count = 1 if flags.devices is None else flags.devices
    print(run_dry_run(config, device_count, flags.accelerator, flags.dump_hlo))


def _run_training(flags: argparse.Namespace, config: "ConfigDict") -> None:
    from exf_jax.training import hosts
    from exf_jax.training.cluster import join_cluster
    from exf_jax.training.pretrain import pretrain

    join_cluster(
        flags.cluster, flags.coordinator, flags.num_processes, flags.process_id, flags.heartbeat
    )
    with hosts.exit_on_host_failure():
        pretrain(config, flags.workdir, flags.profile)


def main() -> None:
    """Runs the command."""
    with handle_training_errors():
        flags, overrides = parse_arguments(sys.argv[1:])
        keep_freed_memory()
        config = build_config(flags.config, overrides)
        (_print_dry_run if flags.dry_run else _run_training)(flags, config)


if __name__ == "__main__":
    main()
