"""Copies the manual to build/pages, laid out as the repository is, so that a relative link works in both."""

import re
import shutil
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "build/pages"


def staged(path: Path) -> Path:
    """Where a file goes. Code gets a name that a browser shows as text, and that a server does not hide."""
    name = path.relative_to(ROOT).as_posix()
    return PAGES / (name if path.suffix in (".md", ".png") else f"{name.lstrip('.')}.txt")


def copied_link(page: Path, link: re.Match[str]) -> str:
    """The link as the site needs it, after copying the file that it leads to. Zensical reports a dead one."""
    path = (page.parent / link[0]).resolve()
    if path.suffix == ".md" or not path.is_file():
        return link[0]
    staged(path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, staged(path))
    return "../" * (page.parent != ROOT) + staged(path).relative_to(PAGES).as_posix()


if __name__ == "__main__":
    shutil.rmtree(PAGES, ignore_errors=True)
    (PAGES / "docs").mkdir(parents=True)
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = re.sub(r"(?<=]\()[^#)]+", partial(copied_link, page), page.read_text(encoding="utf-8"))
        staged(page).write_text(text, encoding="utf-8")
