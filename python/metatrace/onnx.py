"""Shape inference for ONNX models, called as `onnx.shape_inference` is."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING

from . import _core

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["infer_shapes", "infer_shapes_path"]


def _annotate(model: bytes, is_path: bool, output: bytes, strict: bool) -> bytes:
    if is_path:
        os.stat(model)
    annotated, caveats = _core.annotate_onnx(model, is_path, output, strict)
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=3)
    return annotated


def infer_shapes(
    model: ModelProto | bytes | str | os.PathLike[str],
    check_type: bool = False,
    strict_mode: bool = False,
    data_prop: bool = False,
) -> ModelProto:
    """Returns a copy of the model with the inferred shapes in `graph.value_info`. External data is not loaded.

    Types and data are always followed, so `check_type` and `data_prop` change nothing. A `value_info` that is wrong
    is replaced, or with `strict_mode` raises ShapeError, as does a model that can run at no size.
    """
    from onnx import ModelProto

    if isinstance(model, str | os.PathLike):
        source, is_path = os.fsencode(model), True
    elif isinstance(model, bytes | ModelProto):
        source, is_path = model if isinstance(model, bytes) else model.SerializeToString(), False
    else:
        raise TypeError(f"the model must be a ModelProto, its bytes or a path, not {type(model).__name__}")
    annotated: ModelProto = ModelProto.FromString(_annotate(source, is_path, b"", strict_mode))
    return annotated


def infer_shapes_path(
    model_path: str | os.PathLike[str],
    output_path: str | os.PathLike[str] = "",
    check_type: bool = False,
    strict_mode: bool = False,
    data_prop: bool = False,
) -> None:
    """The same from one file to another, by default to itself, at any size and without the `onnx` package.

    External data is copied to where the output finds it. An output that is one of its files raises InputError.
    """
    _annotate(os.fsencode(model_path), True, os.fsencode(output_path or model_path), strict_mode)
