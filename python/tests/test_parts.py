"""Several writers, one version."""

import mstore


def test_parts_from_memory_and_from_a_folder_make_one_version(anywhere, tmp_path):
    (tmp_path / "whole").mkdir()
    for name in ("a.txt", "b.txt"):
        (tmp_path / "whole" / name).write_text(name)
    first = anywhere.save_files({"a.txt": "a.txt"}, "m:v1", part=mstore.Part("attempt", 0, 2)).result()
    assert first.root == ""
    last = anywhere.add("whole", "m:v1", include="b.txt", part=mstore.Part("attempt", 1, 2))
    assert last.root == anywhere.version("m:v1").root == anywhere.add("whole", "other").root
