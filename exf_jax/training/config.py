"""The training config: its keys and defaults, config files, overrides and validation."""

import copy
import dataclasses
import difflib
import json
import math
import re
import runpy
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_dict, config_flags
from ml_collections.config_flags import config_path

from data_gen.corpus import Corpus
from exf_jax.errors import UserError
from exf_jax.model import ModelConfig
from exf_jax.training.loss import LOSSES
from exf_jax.training.optimizer import make_optimizer

# These sections accept keys that the defaults lack. `Corpus` validates their contents.
OPEN_SECTIONS = ("corpus.prior", "corpus.sources")

# These control execution and monitoring, not the result, so a resumed run may change them.
RUNTIME_KEYS = frozenset(
    {
        "accumulation",
        "callbacks",
        "checkpoint_every",
        "fsdp",
        "keep_checkpoints",
        "log_every",
        "max_skipped_steps",
        "peak_tflops",
        "real",
        "remat",
        "stall_seconds",
        "trust_code",
        "validate_every",
        "workers",
    }
)

_RANGES = {
    "steps": (1, 2**32 - 1),
    "seed": (0, 2**32 - 1),
    "shards": (1, math.inf),
    "continuity_weight": (0, 1e30),
    "accumulation": (1, math.inf),
    "workers": (0, math.inf),
    "log_every": (1, math.inf),
    "checkpoint_every": (0, math.inf),
    "keep_checkpoints": (2, math.inf),
    "validate_every": (0, math.inf),
    "validation_shards": (0, math.inf),
    "max_skipped_steps": (1, math.inf),
    "stall_seconds": (0, math.inf),
    "peak_tflops": (0, math.inf),
    "real.every": (0, math.inf),
    "optimizer.learning_rate": (0, 1e30),
    "optimizer.warmup_steps": (0, math.inf),
    "optimizer.weight_decay": (0, 1e30),
    "optimizer.clip_norm": (1e-30, 1e30),
    "optimizer.b1": (0, 0.99999),
    "optimizer.b2": (0, 0.99999),
}
_AUTOMATIC_KEYS = ("workers", "checkpoint_every")
_CHOICES = {"loss": LOSSES, "precision": ("float32", "bfloat16")}
_TYPE_NAMES = {bool: "true or false", int: "an integer", str: "a string", tuple: "a tuple"}
_OVERRIDE_FLAG = re.compile(r"--?(?:no)?config\.(?P<key>[^=]*)(?:=(?P<text>.*))?", re.DOTALL)


def default_config() -> ConfigDict:
    """Returns every key at its default. `docs/training.md` describes them.

    The default of a new key must continue a run that was started before the key existed.
    """
    config = ConfigDict()
    config.seed = 0
    config.steps = 1000
    config.shards = 1  # The global batch: each shard holds every bucket of the corpus.
    config.loss = "weighted"  # Or "adaptive", or "pinball": Eq. 10 as written.
    config.continuity_weight = 0.0  # Of the penalty on steps between output patches.
    config.init_from = ""  # A checkpoint, whose network then replaces `model`.
    config.trust_code = False  # Whether to import the custom mixers that `init_from` names.

    model = dataclasses.asdict(ModelConfig(dropout_rate=0.0))
    del model["other_keys"], model["max_output_patches"]  # The corpus's horizons set the latter.
    config.model = model
    config.corpus = dataclasses.asdict(Corpus())
    config.optimizer = {
        "name": "muon",
        "learning_rate": 3e-3,
        "warmup_steps": 100,
        "weight_decay": 0.01,
        "clip_norm": 1.0,
        "b1": 0.9,  # Adam's. Muon uses Adam for all parameters except matrices.
        "b2": 0.98,
    }

    config.precision = "float32"  # Or "bfloat16", for the blocks' matrix products.
    config.fsdp = False  # Shards the weights and the optimiser state across devices.
    config.accumulation = 1  # Passes over a device's shards. Raised if the step does not fit.
    config.remat = False  # Recomputes each block in the backward pass.
    config.workers = config_dict.placeholder(int)  # Generator processes per host. None: automatic.

    config.log_every = 10
    config.callbacks = ()  # Functions of (step, metrics), called for each logged step.
    config.validate_every = 500  # For this and the next two intervals, 0 means only at the end.
    config.real = {"data": (), "every": 0}  # Files or directories of real series, for scoring.
    config.checkpoint_every = config_dict.placeholder(int)  # None: 500 steps and 60 seconds.
    config.validation_shards = 16
    config.keep_checkpoints = 3
    config.max_skipped_steps = 10  # This many consecutive non-finite steps end the run.
    config.stall_seconds = 1800  # Timeout between steps, with workers or several hosts.
    config.peak_tflops = 0.0  # Of one device, for utilisation. 0 measures a matrix product.
    return config.lock()


def load_config(specification: str | Path) -> ConfigDict:
    """Runs a config file.

    Args:
        specification: `FILE.py`, which calls its `get_config()`, or `FILE.py:VARIANT`, which
            calls `get_config("VARIANT")`.

    Returns:
        The result of `get_config`.

    Raises:
        UserError: If the file is missing, raises an error, or does not return a `ConfigDict`.
    """
    path, variant = split_variant(str(specification))
    if not Path(path).is_file():
        raise UserError(f"there is no config file {path}")
    try:
        get_config = runpy.run_path(path).get("get_config")
        config = get_config and (get_config() if variant is None else get_config(variant))
    except (AttributeError, ImportError, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"in the config {specification}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path} is not a config: it must define get_config() -> ConfigDict")
    return config


def split_variant(specification: str) -> tuple[str, str | None]:
    """Splits `FILE.py:VARIANT`. The variant is None if absent, and may itself contain colons."""
    stem, separator, variant = specification.partition(".py:")
    return (f"{stem}.py", variant) if separator else (specification, None)


def apply_flags(config: ConfigDict, arguments: Sequence[str]) -> ConfigDict:
    """Applies `--config.KEY=VALUE` arguments in place, with `ml_collections.config_flags`.

    Args:
        config: The config to change.
        arguments: Command-line arguments, all of which must be overrides.

    Returns:
        `config`.

    Raises:
        UserError: If an argument is not an override, a key is unknown or a value has another type.
    """
    flag_values = flags.FlagValues()
    with config.unlocked():
        argv = ["", *(_prepare_override(config, argument) for argument in arguments)]
        try:
            config_flags.DEFINE_config_dict(
                "config",
                config,
                flag_values=flag_values,
                lock_config=False,
                accept_new_attributes=True,
                sys_argv=argv,
            )
            _, *unparsed = flag_values(argv, known_only=True)
        except (flags.Error, IndexError, TypeError, ValueError) as error:
            if match := re.match(r"flag --config\.(.+?)=(.*?): ", str(error), re.DOTALL):
                raise _make_type_error(config, match[1], match[2]) from None
            cause = " ".join(str(error).split())
            raise UserError(f"cannot apply {' '.join(map(repr, arguments))}: {cause}") from None
    if unparsed:
        raise UserError(f"unrecognized arguments: {' '.join(unparsed)} (see --help)")
    return config


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Sets dotted keys in place, as `apply_flags` does. A string is parsed as the key's type."""
    for key, value in overrides.items():
        apply_flags(config, [f"--config.{key}={value}"])
    return config


def check_config(config: ConfigDict) -> None:
    """Validates the keys that the training loop reads.

    Raises:
        UserError: If a value is out of range or is not one of its key's choices.
    """
    check_ranges(config, _RANGES)
    for key, choices in _CHOICES.items():
        if config[key] not in choices:
            raise UserError(f"config.{key} is {config[key]!r}: choose {' or '.join(choices)}")
    for callback in config.callbacks:
        if not callable(callback):
            raise UserError(
                f"config.callbacks contains {callback!r}: in a config file, set it to a tuple of "
                "functions of (step, metrics)"
            )
    make_optimizer(config.optimizer)


def check_ranges(config: ConfigDict, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Raises `UserError` if a dotted key of `ranges` is outside its inclusive bounds."""
    values = flatten_config(config)
    for key, (low, high) in ranges.items():
        if key not in values or (values[key] is None and key in _AUTOMATIC_KEYS):
            continue
        if values[key] is None or not low <= values[key] <= high:
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise UserError(f"config.{key} is {values[key]}: it must be {allowed}")


def check_keys(config: ConfigDict, defaults: ConfigDict, factory_name: str) -> None:
    """Checks that `config` has exactly the keys of `defaults`, outside `OPEN_SECTIONS`.

    Args:
        config: The config to check.
        defaults: The result of the factory.
        factory_name: The function to recommend in the error message.

    Raises:
        UserError: If a key is unknown or missing.
    """
    actual, expected = (flatten_config(c, OPEN_SECTIONS).keys() for c in (config, defaults))
    if unknown := actual - expected:
        raise _make_unknown_key_error(min(unknown), expected)
    if missing := expected - actual:
        raise UserError(f"config.{min(missing)} is missing: start the config from {factory_name}()")


def check_same_run(stored: Mapping[str, Any], current: Mapping[str, Any], workdir: str) -> None:
    """Checks that the config `current` continues the run whose config is `stored`.

    Args:
        stored: The config in `run.json`. A key that it lacks takes its default.
        current: The new config, as JSON values. It may raise `steps` and change `RUNTIME_KEYS`.
        workdir: The run's name in the error message.

    Raises:
        UserError: If any other key differs.
    """
    defaults = flatten_config(to_json_values(default_config()), OPEN_SECTIONS)
    current_keys = flatten_config(current, OPEN_SECTIONS).keys()
    added = {key: defaults[key] for key in defaults.keys() & current_keys}
    old, new = (
        flatten_config(added | flatten_config(stored, OPEN_SECTIONS)),
        flatten_config(current),
    )
    changes = [
        f"config.{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in sorted(old.keys() | new.keys())
        if key.partition(".")[0] not in RUNTIME_KEYS
        and (new[key] < old[key] if key == "steps" else old.get(key) != new.get(key))
    ]
    if changes:
        remainder = f"; and {len(changes) - 5} more" if len(changes) > 5 else ""
        raise UserError(
            f"{workdir} contains a run with another config ({'; '.join(changes[:5])}{remainder}): "
            "restore those values, or choose another --workdir"
        )


def copy_config(config: ConfigDict) -> ConfigDict:
    """Returns a deep copy that shares the callbacks, which may hold a tracker's connection."""
    callbacks = config.get("callbacks")
    return copy.deepcopy(config, {id(callbacks): callbacks})


def to_json_values(config: ConfigDict) -> dict[str, Any]:
    """Returns the values as a JSON file stores them, without `callbacks`.

    Raises:
        UserError: If a value is not representable in JSON.
    """
    values = {key: value for key, value in config.to_dict().items() if key != "callbacks"}
    try:
        return json.loads(json.dumps(values))
    except TypeError as error:
        raise UserError(
            f"the config cannot be stored ({error}): use Python numbers, strings and tuples"
        ) from error


def flatten_config(
    config: ConfigDict | Mapping[str, Any], leaf_sections: Collection[str] = ()
) -> dict[str, Any]:
    """Returns the values by dotted key. The sections in `leaf_sections` stay nested."""

    def iterate_items(section: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            if isinstance(value, ConfigDict | Mapping) and prefix + name not in leaf_sections:
                yield from iterate_items(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    return dict(iterate_items(config, ""))


def _prepare_override(config: ConfigDict, argument: str) -> str:
    """Checks an override's key, and adapts the cases that `config_flags` does not support."""
    if not (match := _OVERRIDE_FLAG.fullmatch(argument)):
        return argument
    key, text = match["key"], match["text"]
    if key.startswith(tuple(f"{section}." for section in OPEN_SECTIONS)):
        _clear_key(config, key)
        return argument
    values = flatten_config(config)
    if key not in values:
        raise _make_unknown_key_error(key, values)
    if config_path.get_type(key, config) is type(None):  # Untyped, so any literal may follow.
        _clear_key(config, key)
        return argument
    if text is None:
        return argument
    is_string_tuple = isinstance(values[key], tuple) and all(type(x) is str for x in values[key])
    if is_string_tuple and not text.startswith(("(", "[")):  # Unquoted names or paths: a,b
        return f"--config.{key}={tuple(filter(None, map(str.strip, text.split(','))))}"
    if config_path.get_type(key, config) is int and re.fullmatch(r"\d+(\.\d+)?(e\d)?", text):
        return f"--config.{key}={text if float(text) % 1 else int(Decimal(text))}"  # 1e5
    return argument


def _clear_key(config: ConfigDict, key: str) -> None:
    """Creates the parents of `key` and deletes its value, so that any type can replace it."""
    *parents, name = key.split(".")
    section = config
    for parent in parents:
        if not isinstance(section.get(parent, section), ConfigDict):
            raise UserError(f"there is no config.{key}: {parent} is a value, not a section")
        if parent not in section:
            section[parent] = ConfigDict()
        section = section[parent]
    if name in section:
        del section[name]


def _make_unknown_key_error(key: str, known_keys: Collection[str]) -> UserError:
    similar = [name for name in known_keys if key in name.split(".")]
    similar = similar or difflib.get_close_matches(key, known_keys, n=1)
    hint = f"did you mean config.{similar[0]}?" if similar else "docs/training.md lists the keys"
    return UserError(f"there is no config.{key}: {hint}")


def _make_type_error(config: ConfigDict, key: str, text: str) -> UserError:
    expected = _TYPE_NAMES.get(config_path.get_type(key, config, default_type=str), "a number")
    return UserError(f"config.{key} cannot be {text!r}: it must be {expected}")
