"""Size limits, set at several times the daily bars of 10,000 securities over ten years."""

from exf_jax.errors import UserError

MAX_BYTES = 4 * 2**30
MAX_CELLS = 500_000_000
MAX_COLUMNS = 100_000
MAX_LINE_BYTES = 4 * 2**20
MAX_COMPRESSION_RATIO = 200  # Tables compress 3 to 50 times.


def check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise UserError(f"the table is over the limit of {limit:,} {unit}: split it by series")


def check_decompressed_size(size: int, compressed_size: int) -> None:
    check_size(size, MAX_BYTES, "bytes")
    if size > max(2**26, MAX_COMPRESSION_RATIO * compressed_size):
        limit = f"{MAX_COMPRESSION_RATIO} times its size"
        raise UserError(f"the file expands to over the limit of {limit}: decompress it first")
