"""Copies on the CPU for tensors whose memory the library cannot use as it is: those on a device
other than NVIDIA's, and lazily conjugated or negated views."""

import torch

# PyTorch for AMD's GPUs calls them CUDA devices too.
_CUDA_IS_NVIDIA = torch.version.hip is None


def is_reachable(tensor: torch.Tensor) -> bool:
    """Whether the library can use memory of the tensor's device."""
    return tensor.is_cpu or (tensor.is_cuda and _CUDA_IS_NVIDIA)


class Staging:
    def __init__(self) -> None:
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def stage(self, tensor: torch.Tensor) -> torch.Tensor:
        """A dense CPU tensor in place of `tensor`. A save waits for the device's current stream."""
        if id(tensor) not in self._copies:
            copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            # A load may leave parts alone, such as padding, so it too starts from the values.
            copy.copy_(tensor.detach())
            self._copies[id(tensor)] = tensor, copy
        return self._copies[id(tensor)][1]

    def addresses(self) -> set[int]:
        return {copy.data_ptr() for _, copy in self._copies.values()}

    def write_back(self) -> None:
        with torch.inference_mode():
            for tensor, copy in self._copies.values():
                tensor.copy_(copy)
