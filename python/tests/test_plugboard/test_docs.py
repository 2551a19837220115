"""The manual's examples run."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import ackline

from .models import until

ROOT = Path(__file__).parents[3]


def examples(language):
    manual = (ROOT / "docs/plugboard.md").read_text()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    assert {kind for kind, _ in blocks} == {"python", "sh"}
    return "\n".join(code for kind, code in blocks if kind == language)


def test_the_python_examples_run():
    subprocess.run([sys.executable, "-c", examples("python")], check=True)


def test_the_yaml_model_runs_and_leaves_its_group_nothing_to_read():
    commands = """
        ackline() { "$PYTHON" -m ackline "$@"; }
        plugboard() { "$PYTHON" -m plugboard "$@" >&2; }
    """
    script = commands + examples("sh") + "ackline read orders --group invoicing"
    env = {**os.environ, "PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output(["bash", "-ec", script], cwd=ROOT, env=env)
    invoices = [json.loads(line) for line in printed.splitlines()]
    assert invoices[:2] == [{"order": 1001, "total": 34.9}, {"order": 1002, "total": 30.0}]
    assert len(invoices) == 8


async def test_ctrl_c_stops_an_idle_model_with_its_work_acked():
    with ackline.Writer("orders") as writer:
        writer.send({"order": 1, "quantity": 2, "price": 3})
    invoices = ackline.Stream("invoices")
    invoices.create()
    command = [sys.executable, "-B", "-m", "plugboard", "process", "run"]
    command += [ROOT / "examples/plugboard/model.yaml", "-p", "component.orders.arg.follow=true"]
    with subprocess.Popen(command) as child:
        try:
            await until(lambda: invoices.info().messages == 1)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 0
        finally:
            child.kill()
    with ackline.Reader("orders", group="invoicing", peek=True) as reader:
        assert list(reader) == []
