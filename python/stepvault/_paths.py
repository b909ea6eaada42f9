"""Where the compiled parts are."""

import importlib.util
from pathlib import Path


def built(relative: str) -> Path:
    spec = importlib.util.find_spec("stepvault_libs")
    if spec is None or not spec.submodule_search_locations:
        raise ImportError(
            "stepvault's C library is not built: run `pip install .` in the checkout, "
            "or build with CMake and put build/python on PYTHONPATH"
        )
    return Path(next(iter(spec.submodule_search_locations)), relative)
