"""Loads the NVIDIA driver, onnxruntime and TensorRT, to tell whether they work."""

import ctypes
import importlib
import os

_COMPUTE_MAJOR, _COMPUTE_MINOR = 75, 76  # in the driver's CUdevice_attribute


def list_gpus() -> list[str]:
    """Asks the driver itself: older Jetsons have no nvidia-smi."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        raise RuntimeError("no NVIDIA driver was found") from None
    if code := driver.cuInit(0):
        raise RuntimeError(f"the NVIDIA driver failed to initialize: CUDA error {code}")

    def query(function: str, *arguments: int) -> int:
        result = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(result), *arguments)
        return result.value

    cuda = query("cuDriverGetVersion")
    found = []
    for index in range(query("cuDeviceGetCount")):
        device, name = query("cuDeviceGet", index), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), device)
        major = query("cuDeviceGetAttribute", _COMPUTE_MAJOR, device)
        minor = query("cuDeviceGetAttribute", _COMPUTE_MINOR, device)
        found.append(
            f"{name.value.decode(errors='replace')} (compute capability {major}.{minor}, "
            f"driver for CUDA {cuda // 1000}.{cuda % 1000 // 10})"
        )
    return found


def load_onnxruntime() -> tuple[str, str]:
    module = importlib.import_module("onnxruntime")
    gpu = "CUDAExecutionProvider" in module.get_available_providers()
    name = getattr(module, "package_name", "") or ("onnxruntime-gpu" if gpu else "onnxruntime")
    return name, module.__version__


def start_tensorrt(rtx: bool) -> None:
    importlib.import_module("tensorrt_rtx" if rtx else "tensorrt")
