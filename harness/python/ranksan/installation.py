"""Where RankSan's other files are."""

from pathlib import Path

# The package lies in PREFIX/lib/ranksan/python, and pip puts a copy into a site-packages under the same prefix.
_PACKAGE = Path(__file__).parent
PREFIX = next((folder for folder in _PACKAGE.parents if (folder / "lib/ranksan/python").is_dir()), _PACKAGE.parent)
PROGRAM = PREFIX / "bin/ranksan"
LIBRARIES = PREFIX / "lib/ranksan"
PREBUILT = LIBRARIES / "prebuilt"  # A prefix for each PyTorch release that ci/wheel built parts for.
SOURCE = PREFIX / "share/ranksan/source"
