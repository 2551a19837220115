"""The checker must see each kind of wrong."""

from checker import Checker, key, value


def check(folder, *lines, sent=100, confirmed=4):
    (folder / "writer0.journal").write_text(f"sent {sent}\nconfirmed {confirmed}\n")
    (folder / "handled").write_bytes(b"".join(lines))
    checker = Checker(folder, 1)
    checker.update()
    lost = checker.missing(checker.confirmed())
    return lost, checker.duplicated, checker.reordered, checker.invented


def batch(*numbers):
    return b"\n%s;\n" % b"".join(key(0, n) + b"=" + value(0, n) + b"," for n in numbers)


def test_order_between_keys_and_unconfirmed_extras_are_no_fault(tmp_path):
    assert check(tmp_path, batch(3, 1), batch(0, 2, 50)) == (0, 0, 0, 0)


def test_each_kind_of_wrong_is_counted(tmp_path):
    assert check(tmp_path, batch(0, 1, 3)) == (1, 0, 0, 0)
    assert check(tmp_path, batch(0, 1, 2, 3), batch(1, 1)) == (0, 2, 0, 0)
    assert check(tmp_path, batch(33, 0, 1, 2, 3)) == (0, 0, 1, 0)
    assert check(tmp_path, batch(0, 1, 2, 3, 100), b"junk,;\n") == (0, 0, 0, 2)
    assert check(tmp_path, batch(0, 1, 2), batch(3).replace(b"0-3=", b"0-4=")) == (1, 0, 0, 1)


def test_a_line_that_a_kill_cut_short_counts_for_nothing(tmp_path):
    assert check(tmp_path, batch(0, 1)[:-2], batch(2, 3)) == (2, 0, 0, 0)
