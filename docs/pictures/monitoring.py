"""Draw the two pictures of docs/monitoring.md from its example: python docs/pictures/monitoring.py

The page's picture needs `chromium` on the path.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import kcov.plot

PAGE = Path(__file__).resolve().parents[1] / "monitoring.md"
OFFLINE = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"

example: dict = {}
exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], example)
kcov.plot.history(example["checks"]).figure.savefig(PAGE.with_suffix(".png"), dpi=80)
print(check := example["checks"][3])
with tempfile.TemporaryDirectory() as folder:
    check.to_html(page := Path(folder, "page.html"))
    options = ["--headless", "--disable-gpu", "--no-first-run", *OFFLINE, f"--user-data-dir={folder}/profile"]
    options += ["--no-sandbox"] * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )  # it will not start otherwise
    options += [
        "--hide-scrollbars",
        "--window-size=760,900",
        f"--screenshot={PAGE.parent / 'monitoring_page.png'}",
    ]
    subprocess.run(["chromium", *options, page.as_uri()], check=True, capture_output=True)
