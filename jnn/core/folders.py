"""Where jnn keeps what it can fetch or make again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("JNN_CACHE") or platformdirs.user_cache_dir("jnn")).expanduser()
