"""A replay gets exactly what the run got, from the stream or from an export, or it fails."""

import base64
import dataclasses
import json

import pytest
from temporalio.client import Client, WorkflowHistory
from temporalio.converter import DataConverter

import ackline
from ackline.temporal import load_history

from .site import MARK, SOON, Scramble, has_seen, history_bytes, plugin, replay, task_failure, until
from .workflows import Consume, Job, Measure, Topics

SCRAMBLED = dataclasses.replace(DataConverter.default, payload_codec=Scramble())
REMEDIES = "access to the stream.*export_history"


async def finished(site):
    """A run that has read three batches."""
    site.feed(range(9))
    async with site.worker():
        return await site.run(Consume, Job(count=9, size=3, copy=True))


def references(history):
    for event in history.events:
        for payload in event.activity_task_completed_event_attributes.result.payloads:
            if b"ackline.reference" in payload.data:
                yield payload


def tampered(history, change):
    copy = WorkflowHistory.from_json(history.workflow_id, history.to_json())
    payload = list(references(copy))[1]
    reference = json.loads(payload.data)
    step = json.loads(reference["step"])
    change(step["ranges"][0])
    payload.data = json.dumps(reference | {"step": json.dumps(step)}).encode()
    return copy


async def test_a_tampered_range_fails_the_replay_and_is_named(site):
    history = await (await finished(site)).fetch_history()
    await replay(tampered(history, lambda span: None), site.streams)
    changes = [
        lambda span: span["from"].update(offset=span["from"]["offset"] + 1),
        lambda span: span["runs"][0].__setitem__(1, span["runs"][0][1] + 1),
        lambda span: span.update(size=span["size"] + 1),
    ]
    for change in changes:
        with pytest.raises(RuntimeError, match="offsets? [0-9].* of stream `in`"):
            await replay(tampered(history, change), site.streams)


async def test_a_repeated_or_skipped_range_fails_the_replay(local):
    history = await (await finished(local)).fetch_history()
    for source in (0, 2):
        copy = WorkflowHistory.from_json(history.workflow_id, history.to_json())
        payloads = list(references(copy))
        payloads[1].CopyFrom(payloads[source])
        with pytest.raises(RuntimeError, match="offsets? [0-9].*does not follow"):
            await replay(copy, local.streams)


async def test_a_trimmed_deleted_or_recreated_stream_fails_the_replay(site):
    history = await (await finished(site)).fetch_history()
    stream = ackline.Stream(site.streams["in"])

    def recreate():
        stream.create()
        site.feed(range(1, 10))

    for change in (lambda: stream.trim(last=1), stream.delete, recreate):
        change()
        with pytest.raises(RuntimeError, match=f"offsets? 0.* of stream `in`.*{REMEDIES}"):
            await replay(history, site.streams)
    with pytest.raises(ackline.Error, match="offsets? 0"):
        await plugin(site.streams).export_history(site.client, history.workflow_id)


async def test_a_history_with_no_records_and_no_access_is_refused_with_both_remedies(
    local, dead_port
):
    history = await (await finished(local)).fetch_history()
    unreachable = ackline.Stream(f"kafka://{dead_port}/in", connect_timeout=0.2)
    for streams in ({}, {"in": unreachable}):
        with pytest.raises(RuntimeError, match=REMEDIES):
            await replay(history, streams)


async def test_a_worker_with_no_access_fails_the_task_and_another_goes_on(local):
    local.feed(range(3))
    async with local.worker():
        handle = await local.start(Consume, Job(count=4), task_timeout=SOON)
        await has_seen(handle, range(3))
    async with local.worker([plugin({})]):
        await handle.signal("note", "wake up")
        assert "no stream named `in`" in await task_failure(handle)
    local.feed([3])
    async with local.worker():
        assert await handle.result() == [0, 1, 2, 3]


async def test_an_export_replays_with_neither_server_nor_stream(site, tmp_path):
    handle = await finished(site)
    path = tmp_path / "history.json"
    path.write_text(await plugin(site.streams).export_history(site.client, handle.id))
    export = json.loads(path.read_text())
    assert {piece["streamId"] for piece in export["streamSlices"]} == {"in"}
    assert len(WorkflowHistory.from_json(handle.id, export).events) == len(export["events"])
    history = load_history(path)
    assert history.workflow_id == handle.id
    await replay(history)
    assert site.copied() == list(range(9))


async def test_an_export_of_a_stream_read_to_its_end_replays(local):
    local.feed(range(3))
    async with local.worker():
        handle = await local.run(Measure, "in", {"last": 2})
    export = await plugin(local.streams).export_history(local.client, handle.id)
    await replay(load_history(export))


async def test_a_tampered_export_fails_the_replay(local):
    handle = await finished(local)
    export = await plugin(local.streams).export_history(local.client, handle.id)

    def altered(slices):
        records = slices[1]["records"]
        data = base64.b64decode(records["data"]).replace(b'"n":4', b'"n":5')
        records["data"] = base64.b64encode(data).decode()

    def swapped(slices):
        slices[0]["records"], slices[1]["records"] = slices[1]["records"], slices[0]["records"]

    def cut(slices):
        slices[1]["records"]["data"] = slices[1]["records"]["data"][:40]

    for change, message in [
        (altered, "offsets? 3"),
        (swapped, "offsets? 0"),
        (cut, "offsets? 3"),
        (list.pop, REMEDIES),
        (lambda slices: slices.append(slices[0]), "offsets? 0.* is repeated"),
    ]:
        parsed = json.loads(export)
        change(parsed["streamSlices"])
        with pytest.raises((RuntimeError, ackline.DataError), match=message):
            await replay(load_history(json.dumps(parsed)))


@pytest.mark.parametrize(
    "text", ["", "history.json", "[]", "{}", '{"events": []}', '{"events": [1]}', "[" * 100_000]
)
def test_what_is_no_export_is_refused(text):
    with pytest.raises(ackline.DataError, match="not JSON|not an exported history"):
        load_history(text)


def test_a_missing_file_and_a_newer_export_are_refused(tmp_path):
    with pytest.raises(ackline.StorageError, match="missing.json"):
        load_history(tmp_path / "missing.json")
    with pytest.raises(ackline.UnsupportedError, match="newer ackline"):
        load_history('{"streamSlicesVersion": 2}')


async def test_an_encrypted_stream_stays_encrypted_in_an_export(site, tmp_path):
    key = tmp_path / "key"
    ackline.crypto.new_key_file(key)
    site.streams = {name: ackline.Stream(at, key_file=key) for name, at in site.streams.items()}
    handle = await finished(site)
    assert await handle.result() == site.copied() == list(range(9))
    export = await plugin(site.streams).export_history(site.client, handle.id)
    for piece in json.loads(export)["streamSlices"]:
        assert MARK.encode() not in base64.b64decode(piece["records"]["data"])
    with pytest.raises(RuntimeError, match="was read with a key"):
        await replay(load_history(export))
    await replay(load_history(export), {"in": ackline.Stream("absent", key_file=key)})


async def test_the_users_codec_protects_the_history_and_the_export(make_site, kind):
    site = await make_site(kind, data_converter=SCRAMBLED)
    handle = await finished(site)
    assert await handle.result() == site.copied() == list(range(9))
    assert b"ackline.reference" not in await history_bytes(handle)
    await replay(await handle.fetch_history(), site.streams, data_converter=SCRAMBLED)

    export = await plugin(site.streams).export_history(site.client, handle.id)
    for piece in json.loads(export)["streamSlices"]:
        data = base64.b64decode(piece["records"]["data"])
        assert MARK.encode() not in data
        assert MARK.encode() in data[::-1]
    await replay(load_history(export), data_converter=SCRAMBLED)

    bare = Client(site.client.service_client)
    with pytest.raises(ackline.DataError, match="the worker's payload codec"):
        await plugin(site.streams).export_history(bare, handle.id)


async def test_an_end_outlasts_its_worker_and_topics_are_the_same_offline(site):
    site.feed(range(2))
    topics = ["in" if site.kind == "embedded" else site.streams["in"].rpartition("/")[2]] * 2
    async with site.worker():
        handle = await site.start(Topics, topics)
        await until(lambda: handle.query(Topics.count))
    site.feed(range(2, 5))
    async with site.worker():
        await handle.signal(Topics.go)
        assert await handle.result() == topics
    await replay(load_history(await plugin(site.streams).export_history(site.client, handle.id)))
