"""Exchanges tensors with real PyTorch: dlpack.py BRIDGE_LIBRARY."""

import ctypes
import sys
from typing import Any

try:
    import torch
    from torch.multiprocessing.reductions import StorageWeakRef
except ImportError:
    print("skipped: python3 has no torch")
    sys.exit(77)

POINTER, TEXT, PYTHON = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED_NAMES = {False: b"used_dltensor", True: b"used_dltensor_versioned"}

bridge = ctypes.PyDLL(sys.argv[1])


def function(library: Any, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


capsule_pointer = function(ctypes.pythonapi, "PyCapsule_GetPointer", POINTER, PYTHON, TEXT)
rename_capsule = function(ctypes.pythonapi, "PyCapsule_SetName", ctypes.c_int, PYTHON, TEXT)
new_capsule = function(ctypes.pythonapi, "PyCapsule_New", PYTHON, POINTER, TEXT, POINTER)
transposed = function(bridge, "transposed", POINTER, POINTER, ctypes.c_bool, TEXT)
counting = function(bridge, "counting", POINTER, ctypes.c_bool)
last_message = function(bridge, "last_message", TEXT)
bytes_in_use = function(bridge, "bytes_in_use", ctypes.c_size_t)


def to_torch(pointer: int, versioned: bool) -> Any:
    return torch.from_dlpack(new_capsule(pointer, NAMES[versioned], None))


def through_tessel(x: Any, versioned: bool, dtype: str) -> Any:
    """The transpose that tessel lends back, or its refusal."""
    capsule = x.__dlpack__(max_version=(1, 1)) if versioned else x.__dlpack__()
    pointer = capsule_pointer(capsule, NAMES[versioned])
    rename_capsule(capsule, USED_NAMES[versioned])
    lent = transposed(pointer, versioned, dtype.encode())
    return to_torch(lent, versioned) if lent else last_message().decode()


def shares_every_layout(versioned: bool) -> None:
    whole = torch.arange(35.0).reshape(5, 7)
    for x in whole, whole.T, whole[1:, 2::2], whole[2].expand(3, 7), whole[3:4]:
        y = through_tessel(x, versioned, "float32")
        assert y.data_ptr() == x.data_ptr() and torch.equal(y, x.T)
    assert through_tessel(whole[:0], versioned, "float32").shape == (7, 0)
    through_tessel(whole, versioned, "float32")[6, 0] = -1
    assert whole[0, 6] == -1


def keeps_and_frees_memory(versioned: bool) -> None:
    ours = to_torch(counting(versioned), versioned)
    assert ours.tolist() == [[0, 1, 2], [3, 4, 5]] and bytes_in_use() > 0
    del ours
    assert bytes_in_use() == 0

    for dtype in torch.float32, torch.int16:
        theirs = torch.ones(2, 2, dtype=dtype)
        storage = StorageWeakRef(theirs.untyped_storage())
        result = through_tessel(theirs, versioned, "float32")
        del theirs
        if dtype == torch.float32:
            assert not storage.expired()
            del result
        else:
            assert "expected float32, but found int16" in result
        assert storage.expired()


def agrees_on_types() -> None:
    floats = ["float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    for name in [*floats, "bool", "uint8", "int64"]:
        x = torch.arange(6).reshape(2, 3).to(getattr(torch, name))
        y = through_tessel(x, True, name)
        assert y.dtype == x.dtype and torch.equal(y.float(), x.T.float()), name


for kind in False, True:
    shares_every_layout(kind)
    keeps_and_frees_memory(kind)
agrees_on_types()
