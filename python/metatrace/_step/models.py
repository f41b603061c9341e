"""Builds a model on the meta device, from a Transformers config or the user's factory."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from .._core import InputError

_FACTORY = re.compile(r"([\w.]+):([\w.]+)")
_LANGUAGE_HEADS = ("ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForConditionalGeneration")


@dataclass
class Model:
    module: torch.nn.Module
    # Descriptions of the arguments, if the user need not give them.
    usual_inputs: list[str] = field(default_factory=list)
    # For a language model: the argument that serves as its labels too.
    labels: str | None = None
    # The most positions that a language model is made for.
    longest: int | None = None
    training_options: dict[str, Any] = field(default_factory=dict)


def build(name: str, dtype: torch.dtype | None) -> Model:
    factory = None if os.path.exists(name) else _FACTORY.fullmatch(name)
    return _from_factory(factory[1], factory[2], dtype) if factory else _from_config(name, dtype)


def _from_factory(module_name: str, path: str, dtype: torch.dtype | None) -> Model:
    try:
        factory: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module_name))
    except AttributeError as error:
        raise InputError(str(error)) from None
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise InputError(f"{module_name}:{path} must be callable with no arguments: {error}") from None
    except ValueError:
        pass  # A built-in has no signature.
    with torch.device("meta"):
        module = factory()
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{module_name}:{path} returns a {type(module).__name__}, not a torch.nn.Module")
    module = module.to(dtype) if dtype else module
    return _described(module) if hasattr(module, "main_input_name") else Model(module)


def _read_config(transformers: Any, name: str) -> Any:
    path = Path(name, "config.json") if os.path.isdir(name) else Path(name)
    if not path.exists() and not os.path.isdir(name) and not name.startswith((".", os.sep)):
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    # Transformers refuses a byte order mark.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(json.loads(path.read_bytes())))
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def _from_config(name: str, dtype: torch.dtype | None) -> Model:
    transformers = importlib.import_module("transformers")
    try:
        config = _read_config(transformers, name)
        if getattr(config, "quantization_config", None):
            raise InputError("it has a quantization_config, whose layers only a real checkpoint sets up")
        own = getattr(transformers, config.architectures[0]) if config.architectures else None
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        automatic = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel
        with torch.device("meta"):
            module = (own._from_config if own else automatic.from_config)(config, dtype=dtype or config.dtype)
    except Exception as error:  # Each model checks its config in its own way.
        cause = f"nothing is called {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is no Transformers config that can be used: {cause}") from None
    return _described(module)


def _described(module: Any) -> Model:
    """A model of Transformers."""
    config, parameters = module.config, inspect.signature(module.forward).parameters
    floats = str(module.dtype).removeprefix("torch.")
    side = getattr(config, "image_size", 224)
    height, width = side if isinstance(side, list | tuple) else (side, side)
    frames = 2 * getattr(config, "max_source_positions", 1500)
    main = {
        "input_ids": "int64[batch,seq]",
        "pixel_values": f"{floats}[batch,{getattr(config, 'num_channels', 3)},{height},{width}]",
        "input_features": f"{floats}[batch,{getattr(config, 'num_mel_bins', 80)},{frames}]",
    }.get(module.main_input_name)
    model = Model(module, [f"{module.main_input_name}={main}"] if main else [])
    model.longest = getattr(config, "max_position_embeddings", None) if module.main_input_name == "input_ids" else None
    has_decoder = getattr(config, "is_encoder_decoder", False) and "decoder_input_ids" in parameters
    if main and has_decoder:
        model.usual_inputs.append("decoder_input_ids=int64[batch,target]")
    if type(module).__name__.endswith(_LANGUAGE_HEADS):
        model.labels = "decoder_input_ids" if has_decoder else "input_ids"
    if "use_cache" in parameters:
        model.training_options["use_cache"] = False
    return model


def enable_checkpointing(module: Any) -> None:
    """By the model's own switch, or else around each layer of its outermost lists."""
    if getattr(module, "supports_gradient_checkpointing", False):
        enable = getattr(module, "activation_checkpointing_enable", module.gradient_checkpointing_enable)
        enable({"use_reentrant": False})
    elif hasattr(module, "set_grad_checkpointing"):
        module.set_grad_checkpointing(True)
    elif layers := _layers_of(module):
        for layer in layers:
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
    else:
        raise InputError(
            "the model has no switch for checkpointing, and no ModuleList or Sequential whose layers have parts"
        )


def _layers_of(module: torch.nn.Module) -> list[torch.nn.Module]:
    if isinstance(module, torch.nn.ModuleList | torch.nn.Sequential):
        return [child for child in module.children() if next(child.children(), None) is not None]
    return [layer for child in module.children() for layer in _layers_of(child)]
