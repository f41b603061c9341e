"""Puts a process under a script's watch, and with it each Python that it starts, through `startup/sitecustomize.py`."""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import subprocess
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .._core import file_listeners
from .._trace import file_calls
from .._trace.on_import import once_imported
from . import databases
from .launches import PATH, STARTUP, hindrances
from .script_files import ScriptFiles

_FOLDER = "METATRACE_RUN_FOLDER"


def _with_startup(paths: str) -> str:
    return paths if paths.split(os.pathsep)[0] == STARTUP else os.pathsep.join(filter(None, (STARTUP, paths)))


def _variables(folder: str, given: Mapping[Any, Any]) -> dict[str, str]:
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    return variables | {_FOLDER: folder, PATH: _with_startup(variables.get(PATH, ""))}


def _check_command(files: ScriptFiles, words: Any, folder: Any = None) -> None:
    for word in hindrances(list(map(os.fsdecode, words)), os.fsdecode(folder or ".")):
        files.fail(
            f"{files.source_line()}: the program would start a Python with {word}, whose files cannot be protected"
        )


def _audit(files: ScriptFiles, event: str, args: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen":
        _check_command(files, args[1], args[2])
    elif event in ("os.posix_spawn", "os.exec"):
        _check_command(files, args[1])
    elif event == "os.system":
        _check_command(files, ["sh", "-c", args[0]])


def _pass_on(folder: str) -> None:
    """Whatever the script does to its environment, or gives a child for one."""
    os.environ.update({name: _variables(folder, os.environ)[name] for name in (_FOLDER, PATH)})
    put, unset, start = os.putenv, os.unsetenv, subprocess.Popen.__init__
    signature = inspect.signature(start)

    def putenv(name: Any, value: Any) -> None:
        put(name, _with_startup(os.fsdecode(value)) if os.fsdecode(name) == PATH else value)

    def unsetenv(name: Any) -> None:
        kept = _variables(folder, {}).get(os.fsdecode(name))
        put(name, kept) if kept else unset(name)

    @functools.wraps(start)
    def start_watched(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        if (given := call.arguments.get("env")) is not None:
            call.arguments["env"] = _variables(folder, given)
        start(*call.args, **call.kwargs)

    def with_variables(launch: Any) -> Any:
        return lambda path, argv, env, **options: launch(
            path, argv, _variables(folder, os.environ if env is None else env), **options
        )

    vars(os).update(putenv=putenv, unsetenv=unsetenv)
    vars(os).update({name: with_variables(getattr(os, name)) for name in ("execve", "posix_spawn", "posix_spawnp")})
    subprocess.Popen.__init__ = start_watched  # type: ignore[method-assign]


def _watch_teardown() -> None:
    """The core's hook is silent once Python frees its modules, which runs the script's `__del__` methods."""
    # Python empties the globals of each module that it finds here.
    for name in [name for name in sys.modules if name.startswith(("metatrace._script.", "metatrace._trace."))]:
        del sys.modules[name]
    is_finalizing, audit = sys.is_finalizing, file_calls.audit
    sys.addaudithook(lambda event, args: audit(event, args) if is_finalizing() and event[:1] == "o" else None)


def protect(folder: str) -> None:
    files = ScriptFiles(folder)
    file_calls.watch_process(files)
    databases.install(files)
    _pass_on(folder)
    file_listeners().append(functools.partial(_audit, files))
    atexit.register(_watch_teardown)

    def in_multiprocessing(module: ModuleType) -> None:
        spawn = module.spawnv_passfds  # It raises no audit event.

        def spawnv_passfds(path: Any, args: Any, passfds: Any) -> Any:
            _check_command(files, args)
            return spawn(path, args, passfds)

        vars(module)["spawnv_passfds"] = spawnv_passfds

    once_imported("multiprocessing.util", in_multiprocessing)
