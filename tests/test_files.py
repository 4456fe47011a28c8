from zapq.files import write_atomically


def test_a_replaced_file_keeps_its_link_its_mode_and_its_neighbours(tmp_path):
    real, link, neighbour = (tmp_path / name for name in ("a.csv", "latest.csv", "a.csv.partial"))
    real.touch(0o600)
    link.symlink_to(real)
    neighbour.write_text("mine")
    write_atomically(link, b"new")
    assert (link.is_symlink(), real.read_bytes()) == (True, b"new")
    assert real.stat().st_mode & 0o777 == 0o600
    assert neighbour.read_text() == "mine"
    assert len([*tmp_path.iterdir()]) == 3
