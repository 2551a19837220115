"""The released `kafkacrypto` package as a program, which stays until its input closes.

peer.py write NODE_CONFIG TOPIC[,TOPIC] COUNT    sends numbered messages, and serves their keys
peer.py read NODE_CONFIG TOPIC COUNT             prints each key and value once it has the key
peer.py control NODE_CONFIG                      passes readers' requests on to writers
"""

import os
import sys
import time
from pathlib import Path

import confluent_kafka
import kafkacrypto

action, config, *rest = sys.argv[1:]
os.chdir(Path(config).parent)
store = kafkacrypto.KafkaCryptoStore(Path(config).name)
name = store.get_nodeID()
producer = kafkacrypto.KafkaProducer(**store.get_kafka_config("producer", extra="crypto"))
settings = store.get_kafka_config("consumer", extra="crypto")
consumer = kafkacrypto.KafkaConsumer(**settings | {"group_id": f"{name}-{os.getpid()}"})
brokers = {"bootstrap.servers": settings["bootstrap_servers"]}

if action == "control":
    node = kafkacrypto.KafkaCryptoController(name, producer, consumer, config=store)
elif action == "write":
    node = kafkacrypto.KafkaCrypto(name, producer, consumer, config=store)
    data = confluent_kafka.Producer(brokers)
    for topic in rest[0].split(","):
        for number in range(int(rest[1])):
            key = node.getKeySerializer().serialize(topic, b"key %d" % number)
            value = node.getValueSerializer().serialize(topic, b"value %d" % number)
            data.produce(topic, value, key, partition=0)
    assert data.flush(60) == 0
else:
    node = kafkacrypto.KafkaCrypto(name, producer, consumer, config=store)
    data = confluent_kafka.Consumer(brokers | {"group.id": "unused"})
    data.assign([confluent_kafka.TopicPartition(rest[0], 0, confluent_kafka.OFFSET_BEGINNING)])

    def opened(deserializer, stored):
        while not (message := deserializer.deserialize(rest[0], stored)).isCleartext():
            time.sleep(0.2)
        return bytes(message).decode()

    for message in data.consume(int(rest[1]), 60):
        key = opened(node.getKeyDeserializer(), message.key())
        print(key, opened(node.getValueDeserializer(), message.value()), sep=": ", flush=True)

print("ready", flush=True)
sys.stdin.read()
os._exit(0)
