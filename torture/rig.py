"""The things that a campaign breaks: its own processes, servers, proxies and a disk."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DISK_BYTES = 8 << 30

Command = Sequence[str | Path | int | float]


class Client:
    """A process that is started again whenever it has ended, unless it is held down."""

    def __init__(self, name: str, command: Command, rig: "Rig") -> None:
        self.name, self.log = name, rig.folder / f"{name}.log"
        self._command, self._env = [str(part) for part in command], rig.env
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self.gave_up = 0
        """How often it ended with an error of its own."""
        self.crashes = 0
        """How often it died of a signal that the campaign did not send."""

    def tend(self) -> None:
        """Starts it if it should be running."""
        if self._process and (status := self._process.poll()) is not None:
            self.gave_up += status > 0
            self.crashes += status < 0
            with self.log.open("a") as log:
                print(time.strftime(f"-- ended at %X with status {status}"), file=log)
            self._process, self._start_at = None, time.monotonic() + 0.5
        if not self._process and time.monotonic() >= self._start_at:
            with self.log.open("a") as log:
                print(time.strftime("-- started at %X"), file=log, flush=True)
                self._process = subprocess.Popen(
                    self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )

    def signal(self, number: signal.Signals) -> bool:
        """Tells whether it was running."""
        if self._process:
            self._process.send_signal(number)
        return self._process is not None

    def kill(self, down_for: float = 0) -> bool:
        """Tells whether it was running."""
        process, self._process, self._start_at = self._process, None, time.monotonic() + down_for
        if process:
            process.kill()
            process.wait()
        return process is not None


class Server:
    """One process of `scripts/servers`. If it keeps its data, it is started again as a client is."""

    def __init__(self, name: str, process: str, rig: "Rig", *, keeps_data: bool) -> None:
        self.name, self.keeps_data = process, keeps_data
        self._which, self._rig = [name, process], rig
        self._pid = Path(rig.env["ACKLINE_SERVERS_STATE"]) / name / f"{process}.pid"
        self._starting: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0

    def is_up(self) -> bool:
        """Whether it runs, and has finished starting."""
        if self._starting and self._starting.poll() is None:
            return False
        try:
            return ") Z" not in Path("/proc", self._pid.read_text().split()[0], "stat").read_text()
        except (OSError, IndexError):
            return False

    def tend(self) -> None:
        """Starts it if it should be running."""
        idle = not self._starting or self._starting.poll() is not None
        if idle and time.monotonic() >= self._start_at and not self.is_up():
            with (self._rig.folder / "servers.log").open("a") as log:
                command = [str(ROOT / "scripts/servers"), "restart", *self._which]
                self._starting = subprocess.Popen(command, env=self._rig.env, stderr=log)

    def signal(self, number: signal.Signals) -> bool:
        """Tells whether it was up."""
        if up := self.is_up():
            os.killpg(int(self._pid.read_text().split()[0]), number)
        return up

    def kill(self, down_for: float = 0) -> bool:
        """Tells whether it was up."""
        self._start_at = time.monotonic() + down_for
        return self.signal(signal.SIGKILL)

    def settle(self) -> None:
        """Waits for a restart that is under way."""
        if self._starting:
            self._starting.wait()


class Proxy:
    """The test kit's fault proxy."""

    def __init__(self, program: Path) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True)
        self.address = self._answer()

    def _answer(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().strip()

    def tell(self, command: str) -> int:
        """Gives the number of replies dropped so far."""
        print(command, file=self.process.stdin, flush=True)
        return int(self._answer())


class Disk:
    """A file system in memory that can be made full. It needs a mount namespace of its own."""

    def __init__(self, path: Path) -> None:
        self.path, self.full = path, False
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "none", path], check=True
        )

    def fill(self) -> None:
        """Shrinks it to what it holds. That is refused if it has grown meanwhile."""
        while not self._resize(shutil.disk_usage(self.path).used + 8192):
            pass
        self.full = True

    def free(self) -> None:
        """Gives it its size back."""
        self.full = not self._resize(DISK_BYTES)

    def _resize(self, size: int) -> bool:
        command = ["mount", "-o", f"remount,size={size}", str(self.path)]
        return subprocess.run(command, stderr=subprocess.DEVNULL).returncode == 0


class Rig(ExitStack):
    """All that one campaign has started. Leaving it ends them."""

    def __init__(self, folder: Path, programs: Path, *, own_disk: bool) -> None:
        super().__init__()
        self.folder, self.ackline, self._programs = folder, programs / "ackline", programs
        self.data = folder / "data"
        self.data.mkdir(parents=True)
        self.disk = Disk(self.data) if own_disk else None
        if own_disk:
            self.callback(subprocess.run, ["umount", "--lazy", str(self.data)])
        self.env = {**os.environ, "ACKLINE_SERVERS_STATE": str(self.data / "servers")}
        self.clients: list[Client] = []
        self.servers: list[Server] = []
        self.proxies: list[Proxy] = []
        self.callback(self._end)

    def _end(self) -> None:
        for client in self.clients:
            client.kill()
        if self.disk:
            self.disk.free()
        for server in self.servers:
            server.signal(signal.SIGCONT)
        for server in self.servers:
            server.settle()
        for log in self.data.glob("servers/*/*.log"):
            shutil.copy(log, self.folder)
        self.run(ROOT / "scripts/servers", "down")
        for proxy in self.proxies:
            proxy.process.communicate()

    def run(self, *command: str | Path | int) -> str:
        """Runs a program to its end, and gives its output."""
        return subprocess.check_output([str(part) for part in command], env=self.env, text=True)

    def serve(self, name: str, *processes: str, keeps_data: bool) -> None:
        """Starts a server, and adds what it exports to `env`."""
        for line in self.run(ROOT / "scripts/servers", "up", name).splitlines():
            variable, _, value = shlex.split(line)[1].partition("=")
            self.env[variable] = value
        self.servers += [Server(name, each, self, keeps_data=keeps_data) for each in processes]

    def proxy(self, upstream: str | None = None) -> Proxy:
        """Starts a proxy."""
        self.proxies.append(proxy := Proxy(self._programs / "fault-proxy"))
        if upstream:
            proxy.tell(f"forward {upstream}")
        return proxy

    def client(self, name: str, *command: str | Path | int | float) -> None:
        """Adds a process to keep running."""
        self.clients.append(Client(name, command, self))

    def tend(self) -> None:
        """Starts whatever should be running."""
        for client in self.clients:
            client.tend()
        for server in self.servers:
            if server.keeps_data and not (self.disk and self.disk.full):
                server.tend()
