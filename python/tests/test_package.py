"""The installed wheel, and the examples in the documents."""

import importlib.metadata
import inspect
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import server
from support import finish_script, run_script

import ackline

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("ackline")


def test_the_wheel_is_installed_typed_and_for_every_python():
    wheel = importlib.metadata.distribution("ackline")
    assert Path(ackline.__file__) == wheel.locate_file("ackline/__init__.py")
    assert "Tag: cp311-abi3-" in wheel.read_text("WHEEL")
    assert {"ackline/py.typed", "ackline/_native/__init__.pyi"} <= set(map(str, wheel.files))
    assert wheel.version == ackline.__version__
    assert all("extra ==" in requirement for requirement in wheel.requires)


def test_the_wheel_needs_no_system_kafka_or_openssl():
    tool = ["otool", "-L"] if sys.platform == "darwin" else ["ldd"]
    needed = subprocess.check_output([*tool, ackline._native.__file__], text=True)
    assert re.search(r"libc\.|libSystem", needed)
    assert not re.search("rdkafka|ssl|crypto|sasl|curl|zstd|libpython", needed)


def test_importing_starts_nothing_and_loads_no_other_library():
    result = run_script("""
        import threading, ackline
        print(threading.active_count(), {"asyncio", "numpy", "pyarrow"} & set(sys.modules))
    """)
    assert result.stdout == "1 set()\n", result.stderr


def test_everything_public_is_documented_and_every_exception_is_an_error():
    for module in (ackline, ackline.aio, ackline.crypto, ackline.files, ackline.metrics):
        for name in set(module.__all__) - {"__version__"}:
            public = getattr(module, name)
            assert public.__doc__, name
            if isinstance(public, type) and issubclass(public, BaseException):
                assert issubclass(public, ackline.Error)
            for member, value in inspect.getmembers(public):
                if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                    assert value.__doc__, (name, member)


@pytest.mark.parametrize("command", [[COMMAND], [sys.executable, "-m", "ackline"]])
def test_the_command_shares_streams_with_the_package(command):
    subprocess.run([*command, "write", "s"], input=b"one\n", check=True)
    with ackline.Writer("s") as writer:
        writer.send("two")
    assert subprocess.check_output([*command, "read", "s"]) == b"one\ntwo\n"
    assert subprocess.run([*command, "read", "missing"]).returncode == 1
    assert subprocess.run([*command, "--nonsense"]).returncode == 2


def test_ctrl_c_ends_the_command_without_a_traceback():
    ackline.Writer("s").send("one")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([COMMAND, "read", "s", "--follow"], **pipes)
    assert process.stdout.readline() == "one\n"
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in finish_script(process).stderr


def examples(document):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / document).read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "document", ["README.md", "docs/operating.md", "docs/python.md", "docs/windows.md"]
)
def test_every_example_runs(document, tmp_path, monkeypatch):
    """A page's examples run in order, as one program."""
    assert examples(document)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", server("ACKLINE_TEST_KAFKA"))
    monkeypatch.setenv("PYTHONWARNINGS", "error::UserWarning")
    result = run_script("\n".join(examples(document)))
    assert result.returncode == 0, result.stderr


def test_no_page_has_examples_that_nothing_runs():
    pages = {path.name for path in (ROOT / "docs").glob("*.md") if examples(path)}
    tests = "".join(path.read_text() for path in (ROOT / "python/tests").rglob("*.py"))
    assert [page for page in pages if not re.search(rf"[/\"]{re.escape(page)}", tests)] == []
