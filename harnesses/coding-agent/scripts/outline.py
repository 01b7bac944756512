"""List the functions and classes of every Python file in the workspace, with their lines."""

import re
from pathlib import Path

for path in sorted(Path().rglob("*.py")):
    for number, line in enumerate(path.read_text("utf-8", "replace").splitlines(), 1):
        if re.match(r"\s*(async def|def|class) ", line):
            print(f"{path}:{number}: {line.strip()}")
