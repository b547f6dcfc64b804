"""Notices a PyTorch trial that holds a GPU and trains on the CPU."""

from __future__ import annotations

import os
import sys

# Some of these import torch themselves, and reach the GPU in their own way.
_OTHER_GPU_LIBRARIES = ("tensorflow", "jax", "cupy", "xgboost", "lightgbm", "catboost", "torch_xla", "vllm", "paddle")


def warning() -> str | None:
    torch = sys.modules.get("torch")
    if not os.environ.get("RUNGWISE_CUDA_DEVICES") or not hasattr(torch, "cuda") or torch is None:
        return None
    if any(name in sys.modules for name in _OTHER_GPU_LIBRARIES):
        return None
    cuda = torch.cuda
    if cuda.is_initialized() and any(cuda.max_memory_allocated(device) for device in range(cuda.device_count())):
        return None
    if not (torch.version.cuda or getattr(torch.version, "hip", None)):
        cause = f"PyTorch {torch.__version__} is built without CUDA."
    elif not cuda.device_count():  # unlike is_available(), it leaves later forks able to use CUDA
        cause = "PyTorch sees no GPU: check the driver's version, LD_LIBRARY_PATH and the pod's runtimeClassName."
    else:
        cause = 'Move the model with .to("cuda"), and check that the driver is new enough for this PyTorch.'
    return f"The trial holds a GPU, but trains on the CPU. {cause} For CPU training set spec.gpus.count to 0."
