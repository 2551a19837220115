"""Decoded chunks, for a program that was written for `OpenMSIStreamConsumer`."""

from __future__ import annotations

import inspect
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Self, TypeAlias

from .. import _process
from .._address import Address, Place
from .._errors import ClosedError, DataError, Error, UsageError, describe, wrong_type
from .._native import Message, files as _native, seconds
from .._reader import Reader
from .._types import Duration
from ._chunk import decoder
from ._chunk_message import ChunkMessage, TopicPartition, with_fields

Pattern: TypeAlias = str | re.Pattern[str]

_STREAM_KEYWORDS = {
    name
    for name, parameter in inspect.signature(Place).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
} - {"options", "config"}
"""Keywords that are no Kafka options, such as `key_file` and `connect_timeout`."""


class _Configs(dict[str, Any]):
    """Options, whose values may be secret."""

    def __repr__(self) -> str:
        return f"<options {', '.join(self)}>"


class ChunkReader:
    """Reads chunks one by one, with the methods of OpenMSIStream's `OpenMSIStreamConsumer`.

    Make one with `from_file` and call `subscribe`, or give it an address. Reading commits nothing,
    unless `enable.auto.commit` is set to true.
    """

    def __init__(
        self,
        address: Address | type | None = None,
        configs: Mapping[str, Any] | None = None,
        kafkacrypto: str | os.PathLike[str] | None = None,
        message_key_regex: Pattern | None = None,
        filter_new_message_keys: bool = False,
        starting_offsets: Iterable[Any] | None = None,
        filepath_regex: Pattern | None = None,
        *,
        restart_at_beginning: bool = False,
        treat_undecryptable_as_plaintext: bool = False,
        max_wait_per_decrypt: Duration | None = None,
        max_initial_wait_per_decrypt: Duration | None = None,
        logger: Any = None,
        **keywords: Any,
    ) -> None:
        """Checks the settings. It connects only if it is given an address.

        Args:
            address: A log to read at once, as for `Stream`. The class of a Kafka consumer, which
                OpenMSIStream takes here, is ignored.
            configs: Kafka's options, with `group.id`, `key.deserializer` and `value.deserializer`.
                A deserializer is one of OpenMSIStream's names, a function of bytes, or one of
                confluent-kafka's.
            kafkacrypto: A KafkaCrypto node's folder or config file.
            message_key_regex: Of the messages that were consumed before, hand over only those whose
                key matches from its start.
            filter_new_message_keys: Apply `message_key_regex` to every message.
            starting_offsets: `TopicPartition`s below which messages count as consumed before. The
                default is the group's commit at `subscribe`. They do not seek.
            filepath_regex: Hand over only chunks whose relative path matches from its start.
            restart_at_beginning: Read from the oldest message, in spite of the group's commit.
            treat_undecryptable_as_plaintext: Take messages that are not encrypted as they are.
            max_wait_per_decrypt: How long to wait for each later key.
            max_initial_wait_per_decrypt: How long to wait for the first key.
            logger: Gets the warnings, in place of the logger `ackline`.
            **keywords: More Kafka options, whose underscores become dots. `group`, and the keywords
                of `Stream` such as `key_file`, keep their meaning.
        """
        self.message_key_regex = _compiled("message_key_regex", message_key_regex)
        self.filter_new_message_keys = filter_new_message_keys
        self.filepath_regex = _compiled("filepath_regex", filepath_regex)
        self.starting_offsets = starting_offsets
        self.restart_at_beginning = restart_at_beginning
        self.logger = logger or _process.log

        keywords.pop("consumer_type", None)
        from_config = isinstance(address, type) or "config" in keywords
        if "config" in keywords:
            from_file, node = _native.consumer_config(keywords.pop("config"))
            configs, kafkacrypto = {**from_file, **(configs or {})}, kafkacrypto or node
        self._stream = {name: keywords.pop(name) for name in _STREAM_KEYWORDS & set(keywords)}
        if kafkacrypto is not None:
            self._stream["node"] = kafkacrypto
        if self._stream.get("node") is not None:
            waits = {
                "key_wait": max_initial_wait_per_decrypt,
                "later_key_wait": max_wait_per_decrypt,
            }
            self._stream = waits | self._stream
        if treat_undecryptable_as_plaintext:
            self._stream["allow_plaintext"] = True

        options = _merged(configs or {}, keywords)
        self._group = str(options["group.id"])
        self._key = decoder("key", options.get("key.deserializer") or "StringDeserializer")
        value = options.get("value.deserializer") or "DataFileChunkDeserializer"
        self._value = decoder("value", value)
        self._commits_itself = _word(options, "enable.auto.commit") in ("true", "t", "1")
        self._from_latest = _word(options, "auto.offset.reset") in ("latest", "largest", "end")
        self._options = {name: options[name] for name in options if not _native.is_left_out(name)}
        self._on_kafka = from_config or "bootstrap.servers" in options
        self._reader: Reader | None = None
        self._in_hand: Message | None = None
        self._reached: dict[tuple[str, int], int] = {}
        self._closed = False
        if address is not None and not isinstance(address, type):
            self._open(self._address([address]) if isinstance(address, str) else address)

    @staticmethod
    def get_consumer_args_kwargs(
        config_file_path: str | os.PathLike[str],
        logger: Any = None,
        kafkacrypto: str | os.PathLike[str] | None = None,
        treat_undecryptable_as_plaintext: bool = False,
        max_wait_per_decrypt: Duration = 5.0,
        max_initial_wait_per_decrypt: Duration = 60.0,
        **keywords: Any,
    ) -> tuple[list[Any], dict[str, Any]]:
        """The constructor's arguments for an OpenMSIStream config file, given its path or name.

        Readers that are made from one result share a group and a KafkaCrypto node. Further keywords
        are those of the constructor, and win over the file.
        """
        configs, node = _native.consumer_config(config_file_path)
        own = _STREAM_KEYWORDS.union(inspect.signature(ChunkReader).parameters)
        arguments = {name: keywords.pop(name) for name in own & set(keywords)}
        arguments["logger"] = logger
        if treat_undecryptable_as_plaintext:
            arguments["treat_undecryptable_as_plaintext"] = True
        if kafkacrypto or node:
            arguments["kafkacrypto"] = kafkacrypto or node
        if {"kafkacrypto", "node"} & set(arguments):
            arguments["max_wait_per_decrypt"] = max_wait_per_decrypt
            arguments["max_initial_wait_per_decrypt"] = max_initial_wait_per_decrypt
        return [ChunkReader, _merged(configs, keywords)], arguments

    @classmethod
    def from_file(cls, *arguments: Any, **keywords: Any) -> Self:
        """A reader for a config file. The arguments are those of `get_consumer_args_kwargs`."""
        positional, named = cls.get_consumer_args_kwargs(*arguments, **keywords)
        return cls(*positional, **named)

    @property
    def group(self) -> str:
        """The group's name, which is a new one if none was given, or `create_new`."""
        return self._group

    @property
    def starting_offsets(self) -> list[TopicPartition] | None:
        """The offsets below which messages count as consumed before, if any were given."""
        if self._starts is None:
            return None
        return [TopicPartition(*shard, offset) for shard, offset in self._starts.items()]

    @starting_offsets.setter
    def starting_offsets(self, offsets: Iterable[Any] | None) -> None:
        self._starts = None if offsets is None else _by_shard("starting_offsets", offsets)

    def subscribe(self, topics: Iterable[str] | str, **callbacks: object) -> None:
        """Joins the group for these topics, in place of any earlier ones. They must exist."""
        if any(callback is not None for callback in callbacks.values()):
            raise UsageError(
                f"subscribe takes no {', '.join(callbacks)}. To read from the oldest message, make "
                "the reader with restart_at_beginning=True."
            )
        names = [topics] if isinstance(topics, str) else list(topics)
        if not names or not all(isinstance(name, str) for name in names):
            raise UsageError("subscribe needs a list with the name of at least one topic")
        self._open(self._address(names))

    def _address(self, names: list[str]) -> str:
        """A bare name is a topic beside a config file or brokers, and else an embedded stream."""
        if len(names) == 1 and ("://" in names[0] or not self._on_kafka):
            return names[0]
        return "kafka:///" + ",".join(names)

    def _open(self, address: Address) -> None:
        self._require_open()
        place = Place(address, options=self._options, **self._stream)
        self._leave(None)
        self._reader = Reader(
            place,
            group=self._group,
            follow=True,
            rewind=self.restart_at_beginning,
            start="latest" if self._from_latest and not self.restart_at_beginning else None,
            # A program may never commit, as with a group that it will not use again.
            max_unacked=1 << 62,
        )

    def _require_open(self) -> None:
        if self._closed:
            raise ClosedError("the reader is closed")

    def _subscribed(self) -> Reader:
        self._require_open()
        if self._reader is None:
            raise UsageError("the reader has no topics yet. Call subscribe([topic]) first.")
        return self._reader

    def get_next_message(self, timeout: Duration | None = None) -> ChunkMessage | None:
        """The next message that passes the filters, or `None` after `timeout`.

        With no timeout, or a negative one, it waits for ever. A message that cannot be decrypted or
        decoded is handed over with a warning, and its `error()` says why.
        """
        reader = self._subscribed()._native
        endless = timeout is None or (isinstance(timeout, int | float) and timeout < 0)
        deadline = None if endless else time.monotonic() + seconds("timeout", timeout or 0)
        # Asking for the next is the only sign that the program is done with the last.
        if self._in_hand is not None:
            self._in_hand.ack()
            self._in_hand = None
        while True:
            left = None if deadline is None else deadline - time.monotonic()
            if not (taken := _native.next_message(reader).wait(left)):
                return None
            stored, failure = taken
            try:
                message = self._filtered(stored) if failure is None else self._sealed(*taken)
            except BaseException:
                # The program has not seen it, so a later commit must not pass over it.
                stored.nack(0)
                raise
            if message is not None:
                self._reached[stored.topic, stored.shard or 0] = (stored.offset or 0) + 1
                if self._commits_itself and failure is None:
                    self._in_hand = stored
                return with_fields(message) if "node" in self._stream else message
            stored.ack()
            if deadline is not None and time.monotonic() >= deadline:
                return None

    def _sealed(self, stored: Message, failure: Error | None) -> ChunkMessage:
        self._warn(stored, f"is handed over undecrypted: {failure}")
        return ChunkMessage(stored, stored.key, stored.value, failure, undecrypted=True)

    def _filtered(self, stored: Message) -> ChunkMessage | None:
        key, value, error = stored.key, stored.value, None
        try:
            key = None if key is None else self._key(key, stored)
        except Exception as cause:
            self._warn(stored, f"keeps its key as bytes: {describe(cause)}")
        keys = self.message_key_regex
        if keys is not None and (self.filter_new_message_keys or self._consumed_before(stored)):
            if not isinstance(key, str):
                self._warn(stored, "passes message_key_regex, since its key is not text")
            elif not re.match(keys, key):
                return None
        try:
            value = None if value is None else self._value(value, stored)
        except Exception as cause:
            error = cause if isinstance(cause, DataError) else DataError(describe(cause))
            self._warn(stored, f"keeps its value as bytes: {error}")
        if self.filepath_regex is not None:
            if (path := getattr(value, "relative_filepath", None)) is None:
                self._warn(stored, "passes filepath_regex, since its value is not a chunk")
            elif not re.match(self.filepath_regex, str(path)):
                return None
        return ChunkMessage(stored, key, value, error, undecrypted=False)

    def _warn(self, stored: Message, text: str) -> None:
        place = f"offset {stored.offset} of partition {stored.shard} of {stored.topic}"
        self.logger.warning(f"the message at {place} {text}")

    def message_consumed_before(self, msg: ChunkMessage) -> bool:
        """Whether it lies below `starting_offsets`, or else below the group's commit at the start."""
        return self._consumed_before(_stored(msg))

    def _consumed_before(self, stored: Message) -> bool:
        if self._starts is None:
            return stored.consumed_before
        return (stored.offset or 0) < self._starts.get((stored.topic, stored.shard or 0), 0)

    def commit(
        self,
        message: ChunkMessage | None = None,
        offsets: Iterable[Any] | None = None,
        asynchronous: bool = True,
    ) -> list[TopicPartition] | None:
        """Commits a partition up to and including a message, or up to each `TopicPartition`.

        A commit never moves backwards. It is stored within moments, and `close` waits for that.
        With `asynchronous=False` this call waits, and returns the offsets. If a
        partition has moved to another reader, it warns and sets the offset's `error`.
        """
        reader = self._subscribed()
        if (message is None) == (offsets is None):
            raise UsageError("commit needs either a message or offsets")
        if offsets is not None:
            wanted = _by_shard("offsets", offsets)
        else:
            stored = _stored(message)
            wanted = {(stored.topic, stored.shard or 0): (stored.offset or 0) + 1}
        done = [TopicPartition(*shard, offset) for shard, offset in wanted.items()]
        for one, (shard, offset) in zip(done, wanted.items(), strict=True):
            try:
                reader._native.commit({shard: offset} if message is None else _stored(message))
            except UsageError as error:
                # A place that it has reached is refused only once the partition has moved.
                if offset > self._reached.get(shard, -1):
                    raise
                place = f"partition {one.partition} of {one.topic}"
                self.logger.warning(f"offset {offset} is not committed: {place} has moved on")
                one.error = error
        if asynchronous:
            return None
        reader.flush()
        return done

    def close(self) -> None:
        """Waits for the commits, and leaves the group. What is not committed comes again."""
        self._closed = True
        self._leave(None)

    def _leave(self, kind: type[BaseException] | None) -> None:
        reader, self._reader, self._in_hand = self._reader, None, None
        if reader is not None:
            reader._close(kind)

    def __iter__(self) -> Iterator[ChunkMessage]:
        return iter(self.get_next_message, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._closed = True
        self._leave(kind)

    def __repr__(self) -> str:
        name = "" if self._reader is None else f" {self._reader.name}"
        return f"<ackline.files.ChunkReader{name} group={self._group!r}>"


def _merged(configs: Mapping[str, Any], keywords: Mapping[str, Any]) -> _Configs:
    """Keywords win. The result has a group, so that readers that share it share that."""
    options = _Configs(configs)
    for name, value in keywords.items():
        if value is not None:
            options["group.id" if name == "group" else name.replace("_", ".")] = value
    if _word(options, "group.id") in ("", "create_new"):
        options["group.id"] = str(uuid.uuid4())
    return options


def _word(options: Mapping[str, Any], name: str) -> str:
    return "" if options.get(name) is None else str(options[name]).lower()


def _compiled(name: str, pattern: Pattern | None) -> re.Pattern[str] | None:
    if not isinstance(getattr(pattern, "pattern", pattern), str | None):
        raise wrong_type(name, "a str, or a pattern compiled from one", pattern)
    try:
        return None if pattern is None else re.compile(pattern)
    except re.error as error:
        raise UsageError(f"{name} is not a regular expression: {error}") from None


def _stored(message: object) -> Message:
    if not isinstance(message, ChunkMessage):
        raise wrong_type("the message", "one from get_next_message", message)
    return message._stored


def _by_shard(name: str, offsets: Iterable[Any]) -> dict[tuple[str, int], int]:
    """A negative offset is Kafka's way to say that there is none."""
    try:
        return {(one.topic, one.partition): one.offset for one in offsets if one.offset >= 0}
    except (AttributeError, TypeError):
        raise wrong_type(name, "a list of TopicPartition", offsets) from None
