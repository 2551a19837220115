"""A reset run reads the same input again, and publishes only what is new."""

import json

from ackline.temporal import load_history

from . import switches
from .site import has_seen, plugin, replay
from .workflows import Consume, Job, Speak


async def test_a_chain_of_two_resets_reads_the_same_input(site):
    site.feed(range(12))
    async with site.worker():
        handle = await site.start(Consume, Job(count=13, size=3))
        await has_seen(handle, range(12))
    for task in (3, 1):
        async with site.worker():
            handle = await site.reset(handle, task)
            await has_seen(handle, range(12))
    site.feed([12])
    async with site.worker():
        assert await handle.result() == list(range(13))
    await replay(await handle.fetch_history(), site.streams)
    export = await plugin(site.streams).export_history(site.client, handle.id)
    assert len(json.loads(export)["streamSlices"]) >= 5
    await replay(load_history(export))


async def test_a_reset_run_that_publishes_the_same_doubles_it_only_without_dedupe(site):
    site.feed(range(6))
    async with site.worker():
        handle = await site.run(Consume, Job(count=6, size=2, copy=True))
        assert await (await site.reset(handle, 0)).result() == list(range(6))
    assert site.copied() == list(range(6)) * (2 if site.kind == "kafka" else 1)


async def test_the_successors_of_a_reset_run_do_not_double_either(local):
    local.feed(range(9))
    async with local.worker():
        handle = await local.run(Consume, Job(count=9, per_run=3, copy=True))
        first = local.client.get_workflow_handle(handle.id, run_id=handle.first_execution_run_id)
        assert await (await local.reset(first, 0)).result() == list(range(9))
    assert local.copied() == list(range(9))


async def test_what_differs_after_a_reset_is_stored_with_all_that_follows_it(local):
    async def live(handle, middle):
        switches.text["middle"] = middle
        # Its first task, to which it is reset, then has no signal.
        await handle.query(Speak.pending)
        await handle.signal(Speak.say, ["first", "middle", "last"])
        await handle.signal(Speak.end, "return")
        await handle.result()
        return handle

    async with local.worker():
        handle = await local.start(Speak)
        await live(handle, "old")
        said = ["first", "old", "last", "return"]
        assert local.said() == said

        handle = await live(await local.reset(handle, 0), "new")
        said += ["new", "last", "return"]
        assert local.said() == said

        handle = await live(await local.reset(handle, 0), "new")
        assert local.said() == said

        await live(await local.reset(handle, 0), "newer")
        assert local.said() == [*said, "newer", "last", "return"]
