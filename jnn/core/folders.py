"""The cache folder, for downloads and compiled code."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("JNN_CACHE") or platformdirs.user_cache_dir("jnn")).expanduser()
