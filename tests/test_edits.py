"""One reading of git's patches serves the marks on lines, the statements that ran, and blame."""

import pytest

from torchgate.measure.repo.git import Repository

OLD = b"a = 1\nb = 2\nc = 3\nd = 4\n"


@pytest.mark.parametrize("name", ["m.py", "with b/a space.py", "größe.py"])
@pytest.mark.parametrize(
    ("new", "touched"),
    [
        (OLD.replace(b"2", b"5"), [2]),
        (OLD.replace(b"b = 2\n", b""), [1, 2]),
        (OLD.replace(b"\n", b"\r\n").replace(b"3", b"'\xe9\r\x0c'"), [3]),
        (b"if x:\n" + OLD.replace(b" = ", b"="), [1]),
        (b"b = 2\na = 1\nc = 3\nd = 4\n-- a\n++ b", [2, 5, 6]),
    ],
    ids=["changed", "deleted", "saved otherwise", "respaced", "like a header"],
)
def test_only_lines_whose_code_changed_are_touched(project, name, new, touched):
    project.write(name, OLD.decode())
    project.write("other.py", "x = 1\n")
    project.commit()
    (project.root / name).write_bytes(new)
    project.write("other.py", "x = 2\n")
    project.write("untracked.py", "")
    found = Repository.require(project.root).python_edits("HEAD")
    assert found.keys() == {name, "other.py", "untracked.py"} and found["untracked.py"] is None
    assert {n for each in found[name] for n in each.touched} >= set(touched)
    assert not {n for each in found[name] for n in each.touched} & {4}
