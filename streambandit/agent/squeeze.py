"""Compresses the large things in a state. A mark that MessagePack never starts with tells them apart."""

import lz4.block

_MARK = b"\xc1"


def squeeze(data: bytes | memoryview) -> bytes:
    compressed: bytes = lz4.block.compress(data)
    return _MARK + compressed


def is_squeezed(data: bytes | memoryview) -> bool:
    return data[:1] == _MARK


def unsqueeze(data: bytes | memoryview) -> bytes:
    return lz4.block.decompress(memoryview(data)[1:])  # type: ignore[no-any-return]
