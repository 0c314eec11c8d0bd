import sys

import pytest

from latchwork.utils.paths import AmbiguousNameError, absolute_path, real_path


def test_a_tilde_is_the_home_unless_the_folder_has_an_entry_of_that_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert absolute_path("~/a", tmp_path) == tmp_path / "home/a"
    (tmp_path / "~").mkdir()
    assert absolute_path("~/a", tmp_path) == tmp_path / "~/a"


def test_a_link_stored_in_another_unicode_form_is_followed(tmp_path):
    (tmp_path / "e\u0301").symlink_to("target")
    assert real_path(tmp_path / "\u00e9/new") == tmp_path / "target/new"


@pytest.mark.skipif(sys.platform == "darwin", reason="the file system keeps only one of the names")
def test_a_name_with_two_stored_forms_is_refused_only_on_request(tmp_path):
    for name in ("\u00e9e\u0301", "e\u0301\u00e9"):
        (tmp_path / name).touch()
    assert real_path(tmp_path / "\u00e9\u00e9").exists()
    with pytest.raises(AmbiguousNameError, match="look alike"):
        real_path(tmp_path / "\u00e9\u00e9", strict=True)
