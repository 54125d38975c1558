"""Take the tensors out of a PyTorch checkpoint, without running anything that it names."""

import os
import pickle
import sys
from collections import OrderedDict
from typing import Any, BinaryIO

import torch
from torch import Tensor

from sta_core import limits
from sta_core.errors import StaError
from sta_core.store.files import reading

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# What a cut or garbled file raises. The last two come from a length field that is absurd.
MALFORMED = (
    *(ValueError, TypeError, LookupError, RuntimeError, EOFError, AttributeError),
    *(OverflowError, MemoryError),
)


class _Setting:
    """Stands in for the trainer's configuration objects, which are dicts or hold one."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


class _Value:
    """Stands in for the objects of NumPy and of Python itself, whose state can be anything."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _LegacyUnpickler(pickle.Unpickler):
    """Reads one pickle of a checkpoint from before PyTorch 1.6, and imports nothing that it names.

    Tensors are views of `storages`, whose bytes come later in the file and are still to be filled.
    """

    def __init__(self, file: BinaryIO, file_bytes: int) -> None:
        super().__init__(file, encoding="latin1")  # Python 2's strings may hold any byte.
        self.storages: dict[str, Tensor] = {}
        self._unclaimed_bytes = file_bytes

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes of what it is given, so each function and class is a new one.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda flat, offset, size, stride, *_: torch.as_strided(
                    flat, size, stride, offset
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in LEGACY_DTYPES:
                return LEGACY_DTYPES[name]
        return type("StandIn", (_stand_in(f"{module}.{name}"),), {})

    def persistent_load(self, reference: Any) -> Tensor:
        match reference:
            case "storage", torch.dtype() as dtype, str(key), _, int(count), None if count >= 0:
                if key not in self.storages:
                    self._unclaimed_bytes -= count * dtype.itemsize
                    if self._unclaimed_bytes < 0:
                        raise EOFError("its tensors are larger than the file")
                    self.storages[key] = torch.zeros(count, dtype=dtype)
                return self.storages[key]
        raise pickle.UnpicklingError("not a tensor's storage")


def load_data(url: str) -> Any:
    """A checkpoint's tensors and plain data, with an inert stand-in for every other object."""
    with reading(url, limits.CHECKPOINT_BYTES) as file:
        try:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            return _load_zip(file) if is_zip else _load_legacy(file)
        except pickle.UnpicklingError as error:
            raise StaError(
                f"{url} holds something other than tensors and settings, and was not run. "
                "Did its download finish?"
            ) from error
        except MALFORMED as error:
            raise StaError(
                f"{url} is not a whole PyTorch checkpoint. Did its download finish? ({error})"
            ) from error


def _load_zip(file: BinaryIO) -> Any:
    """With PyTorch's own restricted reader."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    file.seek(0)
    stand_ins: Any = [(_stand_in(name), name) for name in names]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(file, "cpu", weights_only=True)


def _load_legacy(file: BinaryIO) -> Any:
    """Read the format from before PyTorch 1.6, which the restricted reader refuses.

    It is five pickles, and then each storage as its element count and its bytes.
    """
    file_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    if _LegacyUnpickler(file, 0).load() != LEGACY_MAGIC:
        raise ValueError("it starts with neither of PyTorch's signatures")
    for _ in ("protocol version", "system information"):
        _LegacyUnpickler(file, 0).load()
    unpickler = _LegacyUnpickler(file, file_bytes)
    content, keys = unpickler.load(), _LegacyUnpickler(file, 0).load()
    if sorted(keys) != sorted(unpickler.storages):
        raise ValueError("it does not list the storages that its tensors use")
    for key in keys:
        storage = unpickler.storages[key]
        count, data = int.from_bytes(file.read(8), "little"), file.read(storage.nbytes)
        if (count, len(data)) != (storage.numel(), storage.nbytes):
            raise EOFError("a tensor is cut short")
        storage.view(torch.uint8).numpy().data[:] = data
    return content


def _stand_in(name: str) -> type:
    is_library = name.partition(".")[0] in {"numpy", *sys.stdlib_module_names} - {"collections"}
    return _Value if is_library else _Setting


def load_tensors(url: str, under: str, prefix: str = "") -> dict[str, Tensor]:
    """Load the state dict at the key `under`, or at the top level, and strip `prefix`."""
    content = load_data(url)
    state = content.get(under, content) if isinstance(content, dict) else None
    if not (
        isinstance(state, dict)
        and state
        and all(isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items())
    ):
        raise StaError(f"{url} has no tensors under {under!r}")
    return {name.removeprefix(prefix): tensor for name, tensor in state.items()}
