"""Checksums of the arrays in a training checkpoint, which Orbax does not provide."""

import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

CRC32_KEY = "crc32"
VERSION_1_KEY = "checksum"


def compute_checksums(tree: Any) -> dict[str, int]:
    """Computes the CRC-32 of each array's bytes in C order.

    Args:
        tree: A pytree of arrays that this host can read in full.

    Returns:
        The checksums, keyed by paths such as `params/final_norm/scale`.
    """
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    with ThreadPoolExecutor() as executor:  # zlib releases the GIL.
        return dict(zip(arrays, executor.map(_compute_crc32, arrays.values()), strict=True))


def find_corrupt_array(tree: Any, metadata: Mapping[str, Any]) -> str | None:
    """Verifies restored arrays against the checksums in a checkpoint's custom metadata.

    Args:
        tree: The state, or a subtree at its original path, as in `{"params": params}`. Format
            version 1 has a single checksum, so it requires the complete state.
        metadata: The checkpoint's custom metadata.

    Returns:
        The path of the first array that does not match ("state" for version 1), or None.
    """
    if CRC32_KEY not in metadata:
        return None if _compute_word_sum(tree) == metadata.get(VERSION_1_KEY) else "state"
    expected, actual = metadata[CRC32_KEY], compute_checksums(tree)
    return next((path for path in actual if actual[path] != expected.get(path)), None)


def _compute_crc32(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _compute_word_sum(tree: Any) -> int:
    """Computes version 1's checksum: the sum of all elements' bit patterns, modulo 2**32."""
    arrays = (np.ravel(np.asarray(leaf)) for leaf in jax.tree.leaves(tree))
    return (
        sum(int(array.view(f"u{array.itemsize}").sum(dtype=np.uint32)) for array in arrays) % 2**32
    )
