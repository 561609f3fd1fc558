"""Whose code a file is goes by what an installer has recorded, and not by how the path looks."""

import json
import os

import pytest

from jupyter_memlens._source.ownership import Owner, owner_of, package_of


def install(folder, name, *recorded):
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "RECORD").write_text("".join(f"{path},,\n" for path in recorded))


def test_library_installed_beside_the_users_script(tmp_path, monkeypatch):
    install(tmp_path, "vendored", "vendored/core.py")
    monkeypatch.syspath_prepend(tmp_path)
    assert package_of(str(tmp_path / "vendored" / "core.py")) == "vendored"
    assert owner_of(str(tmp_path / "vendored" / "core.py")) is Owner.LIBRARY
    assert owner_of(str(tmp_path / "train.py")) is Owner.USER


def test_editable_install_is_the_users(tmp_path, monkeypatch):
    install(tmp_path / "target", "mine", "__editable__.mine-1.0.pth")
    (tmp_path / "project" / "mine.egg-info").mkdir(parents=True)
    (tmp_path / "project" / "mine.egg-info" / "SOURCES.txt").write_text("mine/train.py\n")
    for folder in ("target", "project"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    assert owner_of(str(tmp_path / "project" / "mine" / "train.py")) is Owner.USER


def test_folder_that_is_only_named_site_packages_is_the_users(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert owner_of(str(tmp_path / "site-packages" / "mine" / "train.py")) is Owner.USER


@pytest.mark.parametrize(
    ("filename", "owner"),
    [
        (json.__file__, Owner.PYTHON),
        ("<string>", Owner.PYTHON),
        ("<ipython-input-3-abc>", Owner.USER),
        (pytest.__file__, Owner.LIBRARY),
        (pytest.fixture.__code__.co_filename, Owner.MACHINERY),
        (os.path.abspath(owner_of.__wrapped__.__code__.co_filename), Owner.MACHINERY),
    ],
)
def test_known_files(filename, owner):
    assert owner_of(filename) is owner
