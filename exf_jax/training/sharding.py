"""Array shardings: one mesh axis, over which a batch's shards are distributed in order."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from exf_jax.errors import UserError

AXIS = "data"
AnyMesh = Mesh | AbstractMesh


def make_mesh(devices: list[Any] | None = None) -> Mesh:
    devices = devices or jax.devices()
    # Plain device order, as make_mesh's own would refuse a pod of several slices.
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def make_abstract_mesh(device_count: int) -> AbstractMesh:
    """A mesh to trace and lower for, with no devices behind it."""
    return AbstractMesh((device_count,), (AXIS,), axis_types=(AxisType.Auto,))


def check_layout(shards: int, accumulation: int, device_count: int) -> None:
    divisor = device_count * accumulation
    if shards % divisor:
        raise UserError(
            f"config.shards={shards} does not divide among {device_count} device(s) with "
            f"config.accumulation={accumulation}: make it a multiple of {divisor}"
        )


def list_local_shards(mesh: Mesh, shards: int) -> list[int]:
    """The shards of each batch that this host's devices hold, and that it must generate."""
    shards_by_device = np.arange(shards).reshape(mesh.size, -1)
    is_local = [device.process_index == jax.process_index() for device in mesh.devices.flat]
    return shards_by_device[is_local].ravel().tolist()


def make_replicated_sharding(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def make_split_sharding(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


def to_global(mesh: Mesh, local: Any) -> Any:
    """Joins each host's share of the leading axis into global arrays, moving no data across."""
    return jax.make_array_from_process_local_data(make_split_sharding(mesh), local)


def choose_fsdp_axis(shape: tuple[int, ...], device_count: int) -> int | None:
    """The longest axis of a matrix that divides among the devices. Vectors are replicated."""
    if len(shape) < 2 or device_count == 1:
        return None
    axes = [axis for axis, size in enumerate(shape) if size % device_count == 0]
    return max(axes, key=lambda axis: shape[axis], default=None)


def choose_state_shardings(mesh: AnyMesh, state: Any, fsdp: bool) -> Any:
    """By shape alone, so that an optimiser's moments are sharded as their weights are."""

    def choose_sharding(leaf: Any) -> NamedSharding:
        axis = choose_fsdp_axis(leaf.shape, mesh.size) if fsdp else None
        if axis is None:
            return make_replicated_sharding(mesh)
        return NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS))

    return jax.tree.map(choose_sharding, state)


def to_host(mesh: Mesh, tree: Any) -> Any:
    """Full NumPy copies, which outlive donation. Every host must call it."""
    if not all(leaf.is_fully_replicated for leaf in jax.tree.leaves(tree)):
        tree = jax.jit(_identity, out_shardings=make_replicated_sharding(mesh))(tree)
    return jax.tree.map(np.array, tree)


def _identity(tree: Any) -> Any:
    return tree
