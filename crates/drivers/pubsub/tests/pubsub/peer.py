"""Google's client as a test's other side: peer.py ACTION PROJECT NAME, with JSON in and out."""

import json
import queue
import sys

from google.cloud import pubsub_v1

action, project, name = sys.argv[1:]
topic, subscription = (
    f"projects/{project}/topics/{name}",
    f"projects/{project}/subscriptions/{name}",
)
given = json.load(sys.stdin)
result = None

if action == "publish":
    options = pubsub_v1.types.PublisherOptions(enable_message_ordering=True)
    publisher = pubsub_v1.PublisherClient(publisher_options=options)
    futures = [
        publisher.publish(topic, bytes(m["data"]), m.get("key", ""), **m.get("attributes", {}))
        for m in given
    ]
    result = [future.result(60) for future in futures]
elif action == "receive":
    inbox, result = queue.Queue(), []

    def keep(message):
        attributes = dict(message.attributes)
        message.ack()
        inbox.put(
            {"data": list(message.data), "key": message.ordering_key, "attributes": attributes}
        )

    stream = pubsub_v1.SubscriberClient().subscribe(subscription, keep)
    result = [inbox.get(timeout=60) for _ in range(given)]
    stream.cancel()
elif action == "subscribe":
    pubsub_v1.PublisherClient().create_topic(name=topic)
    request = {"name": subscription, "topic": topic, **given}
    pubsub_v1.SubscriberClient().create_subscription(request=request)
json.dump(result, sys.stdout)
