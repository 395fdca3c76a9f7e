"""Has the package build compile the recorder."""

import platform
import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecorderHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        builder = runpy.run_path(str(Path(self.root, "recorder", "build.py")))
        if version == "editable":
            builder["build"](builder["IN_PLACE"])
            return
        self.folder = tempfile.TemporaryDirectory()
        for library in builder["build"](Path(self.folder.name)):
            build_data["force_include"][str(library)] = f"gputap/attach/{library.name}"
        # The recorder does not link Python, so one wheel serves every version.
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")
