"""Streams for Temporal workflows, whose histories hold ranges and no messages.

    plugin = ackline.temporal.Plugin({"orders": "kafka:///orders", "log": "log.{workflow_id}"})
    client = await Client.connect("localhost:7233", plugins=[plugin])

    # In a workflow
    orders = await ackline.temporal.subscribe("orders", after=cursor)
    async for message in orders:
        ackline.temporal.publisher("log").publish({"seen": message.json()["id"]})

It needs `ackline[temporal]`, and works with a stock server.
"""

try:
    import temporalio  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("ackline.temporal needs `pip install 'ackline[temporal]'`.")
    raise

from ._appender import Appender, activity_stream, appender
from ._errors import StreamError
from ._export import load_history
from ._plugin import Plugin
from ._publisher import Publisher, publisher
from ._subscription import Subscription, continue_as_new_suggested, subscribe

__all__ = [
    "Appender",
    "Plugin",
    "Publisher",
    "StreamError",
    "Subscription",
    "activity_stream",
    "appender",
    "continue_as_new_suggested",
    "load_history",
    "publisher",
    "subscribe",
]
