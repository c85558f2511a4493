"""Fine-tuning on users' tables, with the pretraining loop."""

from exf_jax.errors import require_extra

require_extra("train", "grain", "ml_collections", "optax", "orbax", "tensorboardX")

from exf_jax.finetuning.run import Finetuned, finetune  # noqa: E402

__all__ = ["Finetuned", "finetune"]
