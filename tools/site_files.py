"""A MkDocs hook that lays the site out as the repository is, so that a relative link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, the pages, and each file that a page links to, by their paths from the root."""
    pages = {*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")}
    linked = {
        (page.parent / link).resolve()
        for page in pages
        for link in re.findall(r"]\(([^#)]+)", page.read_text(encoding="utf-8"))
    }
    site = Files(file for file in files if file.src_dir != config.docs_dir)
    for path in sorted(filter(Path.is_file, pages | linked)):
        name = path.relative_to(ROOT).as_posix()
        file = File(name, str(ROOT), config.site_dir, False, inclusion=InclusionLevel.INCLUDED)
        if path.suffix not in (".md", ".png"):
            file.dest_uri = f"{name.lstrip('.')}.txt"  # a browser shows text, and a server hides dot files
        site.append(file)
    return site
