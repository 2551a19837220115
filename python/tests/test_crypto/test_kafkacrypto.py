"""KafkaCrypto on real Kafka, with the released package at the other end."""

import base64
import logging
import signal
import sys
from pathlib import Path

import msgpack
import pysodium
import pytest
from support import eventually, values

import ackline
from ackline import crypto

PATIENT = {"key_wait": 90}
VALUES = [b"value 0", b"value 1", b"value 2"]
PRINTED = ["key 0: value 0", "key 1: value 1", "key 2: value 2"]


def send(writer):
    writer.send_many(ackline.Record(b"value %d" % n, b"key %d" % n) for n in range(3))


def set_option(config, line):
    config.write_text(config.read_text().replace("cryptokey", f"{line}\ncryptokey"))


def make_legacy(config):
    """Such a node offers its exchange key bare too, as old writers need."""
    path = config.with_suffix(".crypto")
    fields = msgpack.unpackb(path.read_bytes())
    path.write_bytes(msgpack.packb([*fields[:3], True, *fields[4:]]))


def recertify(config, usages, pathlen):
    """Gives a node other rights than `provision` has names for."""
    seed = base64.b64decode(Path("root.secret").read_text().split()[-1])
    public = msgpack.unpackb(config.with_suffix(".crypto").read_bytes())[1][0][32:]
    limits = msgpack.packb([["topics", ["^.*$"]], ["usages", usages], ["pathlen", pathlen]])
    root = pysodium.crypto_sign_seed_keypair(seed)[1]
    chain = msgpack.packb([pysodium.crypto_sign(msgpack.packb([0, limits, public]), root)])
    old = next(line for line in config.read_text().splitlines() if line.startswith("chain0"))
    new = f"chain0 : base64#{base64.b64encode(chain).decode()}"
    config.write_text(config.read_text().replace(old, new))


@pytest.mark.parametrize("legacy", [False, True])
def test_kafkacrypto_reads_what_we_write(site, legacy):
    ours, theirs = site.node("ours", role="writer"), site.node("theirs", role="reader")
    if legacy:
        make_legacy(theirs)
    with ackline.Writer(site.address, node=ours) as writer:
        send(writer)
        assert site.peer("read", theirs, site.topic, 3)[1] == PRINTED


@pytest.mark.parametrize("legacy", [False, True])
def test_we_read_what_kafkacrypto_writes_and_keep_the_key(site, legacy):
    ours, theirs = site.node("ours", role="reader"), site.node("theirs", role="writer")
    if legacy:
        make_legacy(ours)
        set_option(theirs, "mgmt_long_keyindex : false")
    peer, _ = site.peer("write", theirs, site.topic, 3)
    with ackline.Reader(site.address, node=ours, **PATIENT) as reader:
        assert [f"{one.key.decode()}: {one.value.decode()}" for one in reader] == PRINTED
    peer.communicate()
    assert values(site.address, node=ours, key_wait=0) == VALUES


def test_one_reader_takes_topics_of_two_roots_from_one_writer(site):
    site.create(other := site.root + "b")
    topics = f"{site.topic},{other}.data"
    site.peer("write", site.node("theirs"), topics, 3)
    both = f"kafka://{site.brokers}/{topics}"
    assert sorted(values(both, node=site.node("ours"), **PATIENT)) == sorted(VALUES * 2)


def test_we_serve_what_kafkacrypto_wrote_before_and_it_takes_the_node_back(site, start):
    node = site.node("writer")
    peer, _ = site.peer("write", node, site.topic, 3)
    eventually(lambda: "oldkeys" in node.read_text())
    peer.communicate()
    with ackline.Writer(site.address, node=node, serve_for=0) as writer:
        send(writer)
    serving = [sys.executable, "-m", "ackline", "keys", "serve", site.address, "--node", node]
    server = start(*serving)
    assert site.peer("read", site.node("reader"), site.topic, 6)[1] == PRINTED * 2
    # It asks once a minute, so the second key must have come with the first.
    assert len(values(f"kafka://{site.brokers}/{site.root}.reqs")) == 1
    server.send_signal(signal.SIGTERM)
    assert server.wait(60) == 0 and "answered" in server.log.read_text()

    site.peer("write", node, site.topic, 3)
    assert len({value[:36] for value in values(site.address)}) == 3


def test_a_running_server_takes_up_the_keys_of_a_later_run_of_kafkacrypto(site):
    node = site.node("writer")
    with crypto.KeyServer(site.address, node=node):
        peer, _ = site.peer("write", node, site.topic, 3)
        eventually(lambda: "oldkeys" in node.read_text())
        peer.communicate()
        assert values(site.address, node=site.node("reader"), **PATIENT) == VALUES


def test_a_reader_that_may_only_subscribe_gets_its_key_through_a_controller(site):
    controller, reader = site.node("controller"), site.node("reader")
    recertify(controller, ["key-encrypt-request"], 1)
    recertify(reader, ["key-encrypt-subscribe"], 1)
    # A controller takes subscribers from the roots of its section of provisioners.
    root = next(line for line in controller.read_text().splitlines() if line.startswith("rot0"))
    controller.write_text(f"{controller.read_text()}\n[controller-provisioners]\n{root}\n")
    site.peer("control", controller)
    with ackline.Writer(site.address, node=site.node("writer")) as writer:
        send(writer)
        assert values(site.address, node=reader, **PATIENT) == VALUES


def test_kafkacrypto_and_we_both_refuse_a_node_that_we_revoked(site, command, caplog):
    theirs, ours, revoked = site.node("theirs"), site.node("ours"), site.node("revoked")
    cluster = f"kafka://{site.brokers}"
    command("keys", "revoke", "revoked", cluster, status=2)
    said = command("keys", "revoke", "revoked", cluster, "--yes").stderr
    assert crypto.revoke(revoked, cluster, root="root.secret") in said
    peer, _ = site.peer("write", theirs, site.topic, 3)
    eventually(lambda: "[theirs-denylist]" in theirs.read_text())
    with ackline.Writer(site.address, node=ours, serve_for=0) as writer:
        send(writer)
        with ackline.Reader(site.address, node=revoked, **PATIENT):
            eventually(lambda: "denylisted" in peer.log.read_text())
            with ackline.Reader(site.address, node=revoked, last=3, **PATIENT):
                eventually(lambda: "denylisted key" in caplog.text)
    assert not Path("revoked/revoked.keys/given").exists()
    ackline.Stream(f"{cluster}/denylist").delete()


def test_a_revocation_says_so_if_the_sites_denylist_will_forget_it(site, command):
    site.node("revoked")
    cluster = f"kafka://{site.brokers}"
    denylist = ackline.Stream(f"{cluster}/denylist?create.retention.ms=3600000")
    denylist.create()
    said = command("keys", "revoke", "revoked", cluster, "--yes").stderr
    denylist.delete()
    assert "retention.ms=3600000" in said


def test_a_renewed_node_works_again_with_no_more_rights_than_it_had(site, command):
    node = site.node("n", topics=site.root, valid_for=0)
    crypto.provision("stranger", "elsewhere")
    assert "keys renew" in command("write", site.address, "--node", node, status=1).stderr
    with pytest.raises(ackline.UsageError, match="not made by this root"):
        crypto.renew(node, root="elsewhere/root.secret")
    command("keys", "renew", "n", "--valid-for", "1h")
    with ackline.Writer(site.address, node=node) as writer:
        send(writer)
        assert values(site.address, node=site.node("reader"), **PATIENT) == VALUES
    with pytest.raises(ackline.DeniedError, match="does not allow this topic"):
        ackline.Writer(site.address, node=node, key_topic="other")


def test_a_writer_that_ends_says_whether_its_keys_still_need_serving(site, command, caplog):
    writing, reading = site.node("writer"), site.node("reader")
    write = ["write", site.address, "--node", writing, "--serve-for", "0s"]
    assert "serv" not in command(*write).stderr
    assert "still need serving" in command(*write, given="a\n").stderr
    stuck = command("read", site.address, "--node", reading, "--key-wait", "1s", status=1)
    assert "ackline keys serve" in stuck.stderr

    with crypto.KeyServer(site.address, node=writing) as server:
        assert "goes on serving" in command(*write, given="b\n").stderr
        assert values(site.address, node=reading, **PATIENT) == [b"a", b"b"]
        eventually(lambda: server.answered >= 1)

    caplog.set_level(logging.INFO)
    with ackline.Reader(site.address, node=reading, start="latest", follow=True, **PATIENT) as live:
        with ackline.Writer(site.address, node=writing, serve_for=90) as writer:
            writer.send("c")
        assert next(iter(live)).value == b"c"
    assert "a reader has fetched" in caplog.text and "still need" not in caplog.text


def test_a_message_with_no_key_in_time_is_set_aside_and_read_once_it_is_served(site, command):
    writing, reading = site.node("writer"), site.node("reader")
    with ackline.Writer(site.address, node=writing, serve_for=0) as writer:
        send(writer)
    dead = ackline.Stream(f"kafka://{site.brokers}/{site.root}.dead")
    dead.create()
    with ackline.Reader(site.address, node=reading, group=site.root, key_wait=0.2) as reader:
        assert reader.run(pytest.fail, dead_letter=dead).dead_letters == 3
    with crypto.KeyServer(site.address, node=writing):
        assert values(dead, node=reading, **PATIENT) == VALUES


def test_an_openmsistream_config_names_the_brokers_and_the_node(site, command):
    crypto.provision("n1")
    Path("lab.config").write_text(
        f"[broker]\nbootstrap.servers = {site.brokers}\n\n"
        "[producer]\nkey.serializer = StringSerializer\nlinger.ms = 100\nclient.id = p\n"
        "security.protocol = plaintext\n\n"
        "[consumer]\ngroup.id = create_new\nsecurity.protocol = PLAINTEXT\n\n"
        "[kafkacrypto]\nnode_id = n1\n"
    )
    command("write", site.topic, "--config", "lab", "--serve-for", "0s", given="secret\n")
    with ackline.Writer(site.topic, config="lab.config", serve_for=0, client_id="mine") as writer:
        writer.send("secret too")
    assert all(value[:2] == b"\x01\x93" for value in values(site.address))
    assert values(site.topic, config="lab") == [b"secret", b"secret too"]
    assert command("read", site.topic, "--config", "lab").stdout == "secret\nsecret too\n"

    copy = Path(site.topic).absolute()
    command("pipe", site.topic, copy.as_uri(), "--source-config", "lab", "--as-stored")
    assert values(copy) == values(site.address)
    assert values(copy, config="lab") == [b"secret", b"secret too"]
    crypto.new_key_file("lab.key")
    command("write", site.topic, "--config", "lab", "--key-file", "lab.key", status=2)
