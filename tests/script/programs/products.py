"""Runs out of memory in `bmm`, whose operands then live as long as the error."""

import torch
from show import show


def scores(length):
    return torch.bmm(torch.zeros(8, length, 512, device="cuda"), torch.zeros(8, 512, length, device="cuda"))


for length in (8192, 4096, 2048):
    try:
        scores(length)
    except torch.OutOfMemoryError:
        torch.cuda.empty_cache()
        show()
    show()
