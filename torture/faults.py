"""The faults. Each picks its victim, strikes, and gives what ends it."""

import random
import signal
from collections.abc import Callable

from checker import MARK
from rig import Client, Rig, Server

End = Callable[[], bool]
"""Ends a fault, and tells whether it took effect."""

Fault = Callable[[random.Random, float], End]
"""Strikes, given how many seconds it is to last."""


def faults(rig: Rig, *, on_disk: bool) -> dict[str, tuple[float, Fault]]:
    """The faults that apply to a rig, each with its weight."""

    def kill(victims: list[Client] | list[Server]) -> Fault:
        def strike(chance: random.Random, seconds: float) -> End:
            hit = victims[chance.randrange(len(victims))].kill(down_for=seconds / 2)
            return lambda: hit

        return strike

    def freeze(victims: list[Client] | list[Server]) -> Fault:
        def strike(chance: random.Random, _seconds: float) -> End:
            victim = victims[chance.randrange(len(victims))]
            hit = victim.signal(signal.SIGSTOP)
            return lambda: victim.signal(signal.SIGCONT) and hit

        return strike

    def network(*commands: str) -> Fault:
        def strike(chance: random.Random, _seconds: float) -> End:
            proxy, command = chance.choice(rig.proxies), chance.choice(commands)
            dropped = proxy.tell(command)
            return lambda: proxy.tell("heal") > dropped or not command.startswith("drop-reply")

        return strike

    def fill(_chance: random.Random, _seconds: float) -> End:
        disk = rig.disk
        assert disk
        disk.fill()

        def end() -> bool:
            disk.free()
            return True

        return end

    found = {"client killed": (4.0, kill(rig.clients)), "client frozen": (3.0, freeze(rig.clients))}
    if rig.servers:
        found["server frozen"] = (1, freeze(rig.servers))
    if lasting := [server for server in rig.servers if server.keeps_data]:
        found["server killed"] = (0.6, kill(lasting))
    if rig.proxies:
        found["connections cut"] = (3, network("cut", "refuse"))
        found["connections delayed"] = (2, network("freeze", "delay 30", "delay 300"))
        found["reply dropped"] = (3, network("drop-reply", f"drop-reply {MARK.decode()}"))
    if rig.disk and on_disk:
        found["disk full"] = (0.2 if rig.servers else 1.5, fill)
    return found
