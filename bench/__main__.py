"""./dev bench [NAME...]: runs the named benchmarks, or all, and prints Markdown tables."""

import importlib
import logging
import sys
import tempfile
import warnings
from pathlib import Path

from support.cache import CACHE

HERE = Path(__file__).parent
NAMES = sorted(p.stem for p in HERE.glob("*.py") if "\ndef main(" in p.read_text())

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark named {min(unknown)}; there are {', '.join(NAMES)}")
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
CACHE.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        importlib.import_module(f"bench.{name}").main(Path(folder))
