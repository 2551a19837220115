"""The manual's examples run."""

import re
import subprocess
from pathlib import Path

from support import run_script, values

from .lab import ACKLINE, plant, topic_of, tree

DOCS = Path(__file__).parents[3] / "docs"


def examples(page, language):
    text = (DOCS / page).read_text()
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run_script(examples("files-python.md", "python"))
    assert done.returncode == 0, done.stderr
    assert tree(tmp_path / "archive") == tree(tmp_path / "instrument") != {}
    assert values("summaries") == [b'{"path":"run1/scan.csv","rows":2}']


def test_the_page_for_labs(tmp_path, monkeypatch, fresh):
    monkeypatch.chdir(tmp_path)
    scans, beats = fresh("kafka"), fresh("kafka")

    def example(language):
        text = examples("openmsistream.md", language).replace("$BROKERS", "$ACKLINE_TEST_KAFKA")
        return text.replace("scans", topic_of(scans)).replace("beats", topic_of(beats))

    source = plant(tmp_path / "instrument", {"run1/scan.csv": 100})
    Path("lab.config").write_text(example("ini"))
    shell = f'ackline() {{ {" ".join(ACKLINE)} "$@"; }}\n{example("sh")}'
    subprocess.run(["bash", "-ec", shell], check=True)
    assert tree(tmp_path / "archive") == tree(source)
    assert len(values(beats)) == 1
    done = run_script(example("python"))
    assert done.stdout == "run1/scan.csv 1 1 100\n", done.stderr
