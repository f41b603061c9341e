"""A script's saves of tensors that have no data are skipped. What it would have saved, it can load again."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .._trace import files, patches, private
from .._trace.file_watch import is_path
from .._trace.locations import source_line
from .._trace.on_import import once_imported, replace
from .._trace.proxy import Proxy
from .pickles import Pickled, Place
from .saved_names import Saved, SavedNames

# Each writes a folder whose other files would make it pass for a checkpoint, or uploads one.
_WHOLE_SAVES = (
    ("transformers.modeling_utils", "PreTrainedModel.save_pretrained"),
    ("transformers.modeling_utils", "PreTrainedModel.push_to_hub"),
    ("transformers.utils.hub", "PushToHubMixin.push_to_hub"),
    ("transformers.trainer", "Trainer.save_model"),
    ("transformers.trainer", "Trainer._save_checkpoint"),
    ("transformers.trainer", "Trainer.init_hf_repo"),
    ("transformers.trainer", "Trainer.push_to_hub"),
    ("peft.peft_model", "PeftModel.save_pretrained"),
    ("accelerate.accelerator", "Accelerator.save_state"),
    ("accelerate.accelerator", "Accelerator.save_model"),
    ("diffusers.models.modeling_utils", "ModelMixin.save_pretrained"),
    ("diffusers.pipelines.pipeline_utils", "DiffusionPipeline.save_pretrained"),
    ("diffusers.utils.hub_utils", "PushToHubMixin.push_to_hub"),
    ("huggingface_hub.hub_mixin", "ModelHubMixin.save_pretrained"),
    ("huggingface_hub.hub_mixin", "ModelHubMixin.push_to_hub"),
    ("torch.distributed.checkpoint", "save"),
    ("torch.onnx", "export"),
)


# Gives what was saved, with its tensors on the devices that `Place` says.
Loader = Callable[[Place], Any]


def _as_pickle(saved: Any, pickle_module: Any = None, *_: Any, **__: Any) -> Loader:
    """A save that cannot be described stops only a script that loads it."""
    try:
        return Pickled(saved, pickle_module).load
    except Exception as error:
        why = f"the program loads a skipped save whose contents are not known: {error}"
        return lambda _: private.current_owner().session.remarks.refuse(why)


def _as_safetensors(saved: dict[str, Any], *_: Any, **__: Any) -> Loader:
    """Each tensor has only its own elements there, and no device."""
    blanks = {name: (tensor.shape, tensor.dtype) for name, tensor in saved.items()}
    cpu = torch.device("cpu")
    return lambda place: {
        name: torch.empty(shape, dtype=dtype, device=place(cpu)) for name, (shape, dtype) in blanks.items()
    }


def _without_ties(state: dict[str, Any]) -> dict[str, Any]:
    """`save_model` keeps the first name among the largest tensors of each storage."""
    firsts: dict[Any, str] = {}
    for name in sorted(state, key=lambda name: (-state[name].numel(), name)):
        firsts.setdefault(state[name]._value.tensor.storage if type(state[name]) is Proxy else name, name)
    return {name: state[name] for name in sorted(firsts.values())}


def _destination(saver: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Where one of `_WHOLE_SAVES` writes. A `Trainer` and an `Accelerator` have a folder of their own."""
    given = next(filter(is_path, (*args, *kwargs.values())), None)
    return given or getattr(getattr(saver, "args", None), "output_dir", None) or getattr(saver, "project_dir", None)


class Skipped:
    def __init__(self, folder: str) -> None:
        """`folder` is the supervisor's."""
        self.names = SavedNames(folder)
        self._lines: dict[str, None] = {}
        # An open file or a buffer is known by its identity.
        self._streams: dict[Any, Loader] = {}

    def notes(self) -> list[str]:
        return [f"The save at {line} was skipped, since the tensors have no data." for line in self._lines]

    def contents_of(self, file: Any) -> Loader | None:
        """None unless a save to that file was skipped."""
        saved = self.names.files.get(self.names.name_of(file) or "")
        return saved.contents if saved else self._streams.get(file)

    def _skip_call(self, session: Any, original: Any, /, *args: Any, **kwargs: Any) -> None:
        self._lines[source_line()] = None
        if is_path(path := _destination(*args, **kwargs)):
            self.names.folders.add(self.names.resolved(path))

    def _save(
        self,
        describe: Callable[..., Loader],
        save: Callable[..., None],
        saved: Any,
        file: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        name = self.names.name_of(file)
        if not private.current_owner() or not files.holds_tensors(saved):
            self.names.files.pop(name or "", None)
            return save(saved, file, *args, **kwargs)
        self._lines[source_line()] = None
        contents = describe(saved, *args, **kwargs)
        if not is_path(file):
            # What a buffer holds may go to a file later.
            files.take_back_new_files() if isinstance(file, io.BytesIO) else files.take_back_open_files()
            self._streams[file] = contents
        if name:
            self.names.files[name] = Saved(contents, is_on_disk=not is_path(file))
        return None

    def install(self) -> list[patches.Patch]:
        """Returns the patches of libraries that the script may import."""

        def save(real: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
            self._save(_as_pickle, real, obj, f, *args, **kwargs)

        def save_file(real: Callable[..., None], tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
            self._save(_as_safetensors, real, tensors, filename, *args, **kwargs)

        def save_model(real: Callable[..., None], model: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
            if not private.current_owner():
                return real(model, filename, *args, **kwargs)
            return sys.modules["safetensors.torch"].save_file(_without_ties(model.state_dict()), filename)  # type: ignore[no-any-return]

        def in_safetensors(module: ModuleType) -> None:
            replace(module, "save_file", save_file)
            replace(module, "save_model", save_model)

        replace(torch, "save", save)
        once_imported("safetensors.torch", in_safetensors)
        self.names.install()
        return [patches.handled("session", *place, self._skip_call) for place in _WHOLE_SAVES]
