"""Run every benchmark, or those named: python tests/benchmarks [NAME [ARGUMENT ...]]"""

import subprocess
import sys
from pathlib import Path

scripts = {path.stem: path for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))}
if sys.argv[1:] and sys.argv[1] not in scripts:
    sys.exit(f"There is no benchmark {sys.argv[1]!r}. Choose from: {', '.join(scripts)}.")
for name in sys.argv[1:2] or scripts:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, scripts[name], *sys.argv[2:]], check=True)
