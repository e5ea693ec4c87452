"""What the machine and the launcher offer. Nothing here imports torch until it is asked about torch."""

import os
import shutil
import subprocess

from pdeherd.runtime.errors import PdeherdError


def launched_ranks() -> int:
    return int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)


def has_gpu() -> bool:
    """Whether there is an NVIDIA GPU that the user has not hidden, whether or not torch can use it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles") or not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return listing.startswith("GPU ") or "version mismatch" in listing


def why_no_gpu() -> str | None:
    """Why torch cannot compute on a GPU, with the remedy; or None if it can."""
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build from pytorch.org"
    if not torch.cuda.is_available():
        return (
            f"torch is built for CUDA {torch.version.cuda}, and the NVIDIA driver does not start it. Update the "
            "driver, or install a torch build for the CUDA version that nvidia-smi shows"
        )
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(name.partition("_")[2].rstrip("af")) for name in torch.cuda.get_arch_list() if "_" in name]
    if 10 * major + minor < min(built_for, default=0):
        return (
            f"it has compute capability {major}.{minor}, and this build of torch needs {min(built_for) / 10} or more. "
            "Install a torch build for an older CUDA version"
        )
    return None


def require_usable_gpu() -> None:
    """A run that was meant for the GPU must not crawl along on the CPU."""
    if has_gpu() and (reason := why_no_gpu()):
        raise PdeherdError(
            f"This machine has a GPU that torch cannot use: {reason}. To run on the CPU instead, give size=cpu, or "
            "set CUDA_VISIBLE_DEVICES to an empty value."
        )
