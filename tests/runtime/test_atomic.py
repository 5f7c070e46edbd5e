import os

import pytest

from backpass.base.atomic import atomic_write, check_writable


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "run"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_permissions_are_those_of_any_new_file(tmp_path):
    (tmp_path / "plain").write_bytes(b"")
    with atomic_write(tmp_path / "atomic") as file:
        file.write(b"new")
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "target").read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(tmp_path / "pipe") as file:
            file.write(b"new")
        assert reader.read() == b"new"


@pytest.mark.parametrize("name", ["missing/run", ".", "n" * 300])
def test_errors_come_early_and_name_the_users_path(tmp_path, name):
    path = str(tmp_path / name)
    with pytest.raises(OSError) as early:
        check_writable(path)
    with pytest.raises(OSError) as late, atomic_write(path):
        pass
    assert early.value.filename == late.value.filename == path
