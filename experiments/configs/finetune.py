"""The default config of `exf finetune`. Copy this file, edit the copy, and pass it:

exf finetune FILE --output DIR --config my_finetune.py
"""

from ml_collections import ConfigDict

from exf_jax.finetuning.config import finetune_config


def get_config() -> ConfigDict:
    return finetune_config()
