"""What a figure was measured on."""

import platform

import torch

from pdeherd.runtime.acceleration import default_device, matmul_dtype


def describe() -> str:
    device = default_device()
    processor = f"{torch.get_num_threads()} {platform.machine()} threads ({torch.backends.cpu.get_cpu_capability()})"
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else processor
    return f"{hardware}, {matmul_dtype('auto', device)} products, torch {torch.__version__}"
