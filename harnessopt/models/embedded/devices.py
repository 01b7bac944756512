"""Where the embedded model runs: a CUDA GPU if one works, else the CPU."""

import ctypes
import os
import platform
import sys
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.limits import MEGABYTE

# The first is the CPU's arithmetic. The last is for cards that have no int8.
_CUDA_TYPES = ("int8_float32", "int8_float16", "float32")
_LEAST_STATE_BYTES = 400 * MEGABYTE
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def wants_gpu() -> bool:
    given = os.environ.get("HARNESSOPT_DEVICE", "").strip().lower() or "auto"
    if given not in ("auto", "cpu"):
        raise InputError(f"HARNESSOPT_DEVICE is {given!r}, but must be auto or cpu")
    return given == "auto"


def on_gpu(folder: Path, any_token: str) -> Any | None:
    """The model loaded on a GPU, or None if none works."""
    import ctranslate2

    try:
        if not ctranslate2.get_cuda_device_count():
            return None
        supported = ctranslate2.get_supported_compute_types("cuda")
        compute_type = next((one for one in _CUDA_TYPES if one in supported), "auto")
        generator = ctranslate2.Generator(str(folder), device="cuda", compute_type=compute_type)
        # cuBLAS is looked for only when first needed.
        generator.generate_batch([[any_token]], max_length=1, include_prompt_in_result=False)
    except (RuntimeError, ValueError) as error:
        note_fallback(error)
        return None
    return generator


def on_cpu(folder: Path, replicas: int) -> Any:
    """The model loaded on the CPU.

    Replicas share the weights. Each may use every core, so a lone request is no slower.
    """
    import ctranslate2
    import psutil

    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 8
    cores = min(usable, max(psutil.cpu_count(logical=False) or 2, 2), 8)
    return ctranslate2.Generator(
        str(folder), compute_type="int8", inter_threads=min(replicas, cores), intra_threads=cores
    )


def state_bytes(device: str) -> tuple[int, int]:
    """How much attention state one batch may hold, and how much all cached prefixes."""
    import psutil

    free = psutil.virtual_memory().available if device == "cpu" else 0
    batch, prefixes = min(free // 16, 1200 * MEGABYTE), min(free // 8, 2000 * MEGABYTE)
    return max(batch, _LEAST_STATE_BYTES), max(prefixes, _LEAST_STATE_BYTES)


def keep_freed_memory() -> None:
    """Have glibc keep freed memory.

    Each token reallocates the whole state, which it would unmap and fault in again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_TOP_PAD, 64 << 20)  # a thread's whole heap, which is then never unmapped


def return_freed_memory() -> None:
    """Give freed memory back to the system.

    What one replica's thread has freed is of no use to another, so each would keep its peak.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def note_fallback(error: Exception) -> None:
    reason = str(error).strip().split("\n")[0]
    print(
        f"The GPU cannot be used ({reason}), so the embedded model runs on the CPU. "
        "HARNESSOPT_DEVICE=cpu skips the attempt.",
        file=sys.stderr,
    )
