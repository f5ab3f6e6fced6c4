"""`save` replaces a file in one step, which must never befall anything but a regular file."""

import os
import stat

import pytest
from support import domains

import kcov

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs pipes and links in the file system")
MODEL = kcov.KOT(2).fit(*domains())


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("kind", [stat.S_IFIFO, stat.S_IFDIR, stat.S_IFCHR], ids=["pipe", "folder", "device"])
def test_what_is_not_a_regular_file_is_refused_and_stays(kind, linked, tmp_path):
    special, link = tmp_path / "special", tmp_path / "link"
    try:
        special.mkdir() if kind == stat.S_IFDIR else os.mknod(
            special, kind | 0o600, os.stat(os.devnull).st_rdev
        )
    except PermissionError:
        pytest.skip("may not make such a file")
    link.symlink_to(special)
    with pytest.raises(OSError, match="not a regular file"):
        MODEL.save(link if linked else special)
    assert stat.S_IFMT(link.stat().st_mode) == kind
    assert sorted(tmp_path.rglob("*")) == [link, special]


def test_a_link_stays_and_its_file_is_replaced(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("older")
    link.symlink_to(file)
    MODEL.save(link)
    assert link.is_symlink()
    assert kcov.load(file).n_components_ == 2
