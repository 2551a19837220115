"""The figures, and their Prometheus form as an independent parser reads it."""

import urllib.request

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from support import run_script

import ackline


def samples(text, stream):
    families = text_string_to_metric_families(text)
    found = [s for family in families for s in family.samples if s.labels["stream"] == stream]
    return {sample.name: sample for sample in found}


def test_a_scrape_and_the_objects_agree_on_a_reader_that_holds_a_message(fresh):
    address, group = fresh("kafka", shards=1), 'a "quoted"\\ group'
    with ackline.Writer(address) as writer:
        writer.send_many([b"0", b"1", b"2", b"3"])
    with ackline.Reader(address, group=group) as reader, ackline.metrics.serve(0) as server:
        first, second = next(reader), next(reader)
        first.ack()
        [figures] = [f for f in ackline.metrics.figures().readers if f.group == group]
        assert (figures.delivered, figures.acked, figures.lag) == (2, 1, 3)
        assert figures.oldest_unacked.offset == 1

        assert server.url.startswith("http://127.0.0.1:")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        scraped = samples(opener.open(server.url).read().decode(), figures.stream)
        assert scraped["ackline_reader_lag"].labels["group"] == group
        assert scraped["ackline_reader_lag"].value == 3
        assert scraped["ackline_reader_oldest_unacked_seconds"].value > 0
        assert scraped["ackline_writer_stored_total"].value == 4
        second.ack()
    after = samples(ackline.metrics.text(), figures.stream)
    assert after["ackline_reader_acked_total"].value == 2
    assert "ackline_reader_lag" not in after


def test_a_bad_or_busy_address_is_named():
    with pytest.raises(ackline.UsageError, match="`localhost` has no port"):
        ackline.metrics.serve("localhost")
    with ackline.metrics.serve(0) as server, pytest.raises(ackline.Error, match="in use"):
        ackline.metrics.serve(server.url.split("/")[2])


def test_a_forked_child_counts_only_its_own_work():
    result = run_script("""
        import os, ackline
        writer = ackline.Writer("s")
        writer.send("parent")
        if os.fork() == 0:
            with ackline.Writer("s") as own:
                own.send_many(["a", "b"])
            print([(w.open, w.stored) for w in ackline.metrics.figures().writers], flush=True)
            os._exit(0)
        os.wait()
        print([(w.open, w.stored) for w in ackline.metrics.figures().writers])
    """)
    assert result.stdout == "[(0, 2)]\n[(1, 1)]\n", result.stderr
