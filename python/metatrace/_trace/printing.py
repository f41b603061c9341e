"""What printing a tensor allocates on a GPU, where PyTorch looks through the numbers to pick their format."""

from __future__ import annotations

import torch

from . import private


def pick_format(tensor: torch.Tensor) -> None:
    """As for a script's stand-ins, none of which is 0 or infinite."""
    with torch.no_grad():
        plain = tensor.resolve_neg().resolve_conj()
        plain = plain.half() if plain.is_floating_point() and plain.itemsize == 1 else plain
        for part in (plain.real, plain.imag) if plain.is_complex() else (plain,):
            _look_through(private.printed_part(part))


def _look_through(shown: torch.Tensor) -> None:
    flat = shown.reshape(-1)
    if flat.is_floating_point() and flat.numel():
        numbers = flat.masked_select((flat.isfinite() & flat.ne(0)).fill_(True))
        magnitudes = numbers.abs().double()
        least, greatest = magnitudes.min(), magnitudes.max()
        (greatest / least).gt(1000)
