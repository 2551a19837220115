//! The settings of a transfer, from the keyword arguments of `ackline.files`.

use std::path::PathBuf;

use ackline::{Unmatched, driver::Address};
use ackline_files::{Pattern, Processing, ReceiveOptions, SendOptions};
use ackline_openmsi::{Config, HeartbeatOptions, Role};
use pyo3::{prelude::*, types::PyString};

use crate::{
    arguments::{count, duration, size},
    error::{OrRaise, usage, wrong_type},
    settings::{Settings, text},
    stream::Stream,
};

pub fn path(name: &str, value: &Bound<'_, PyAny>) -> PyResult<PathBuf> {
    value.extract().map_err(|_| wrong_type(name, "a path", value))
}

fn pattern(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Pattern> {
    text(name, value)?.parse().or_raise()
}

fn globs(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    if value.is_instance_of::<PyString>() {
        return Ok(vec![text(name, value)?]);
    }
    let items = value.try_iter().map_err(|_| wrong_type(name, "a str or a list of str", value))?;
    items.map(|item| text(name, &item?)).collect()
}

fn unmatched(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Unmatched> {
    match &*text(name, value)?.to_ascii_lowercase() {
        "ack" => Ok(Unmatched::Ack),
        "release" => Ok(Unmatched::Release),
        other => Err(usage(format!("{name} must be one of 'ack', 'release', not '{other}'"))),
    }
}

pub fn sending(settings: &Settings<'_, '_>) -> PyResult<SendOptions> {
    Ok(SendOptions {
        watch: settings.flag("watch")?,
        poll: settings.get("poll", duration)?,
        skip_existing: settings.flag("skip_existing")?,
        settle: settings.get("settle", duration)?,
        chunk_size: settings.get("chunk_size", size)?,
        include: settings.get("include", globs)?.unwrap_or_default(),
        exclude: settings.get("exclude", globs)?.unwrap_or_default(),
        path_regex: settings.get("path_regex", pattern)?,
        all: settings.flag("all")?,
        prefix: settings.get("prefix", text)?.unwrap_or_default(),
        again: settings.flag("again")?,
        state_dir: settings.get("state_dir", path)?,
        timeout: settings.get("timeout", duration)?,
    })
}

/// `processing` has the handler, and gets the rest of its settings here.
pub fn receiving(
    stream: &ackline::Stream,
    settings: &Settings<'_, '_>,
    mut processing: Option<Processing>,
) -> PyResult<ReceiveOptions> {
    if let Some(processing) = &mut processing {
        settings.set("concurrency", count, &mut processing.concurrency)?;
        settings.set("max_attempts", count, &mut processing.max_attempts)?;
        processing.backoff = settings.retry("backoff")?.unwrap_or(processing.backoff);
        processing.results = beside(stream, settings, "results", Role::Producer)?;
    }
    Ok(ReceiveOptions {
        group: settings.get("group", text)?,
        start: settings.start(stream)?,
        follow: settings.flag("follow")?,
        idle: settings.get("idle", duration)?,
        path_regex: settings.get("path_regex", pattern)?,
        unmatched: settings.get("unmatched", unmatched)?,
        prefix: settings.get("prefix", text)?.unwrap_or_default(),
        overwrite: settings.flag("overwrite")?,
        discard_unfinished: settings.flag("discard_unfinished")?,
        processing,
    })
}

pub fn heartbeat(
    stream: &ackline::Stream,
    settings: &Settings<'_, '_>,
) -> PyResult<Option<(ackline::Stream, HeartbeatOptions)>> {
    let Some(to) = beside(stream, settings, "heartbeat", Role::Heartbeat)? else { return Ok(None) };
    let mut options =
        HeartbeatOptions::new(settings.get("heartbeat_id", text)?.unwrap_or_default());
    settings.set("heartbeat_interval", duration, &mut options.interval)?;
    Ok(Some((to, options)))
}

/// A second stream. A `Stream` is taken as it is. An address is encrypted as `first` is, and gets
/// its options only on the same broker, since they may be credentials.
fn beside(
    first: &ackline::Stream,
    settings: &Settings<'_, '_>,
    name: &str,
    role: Role,
) -> PyResult<Option<ackline::Stream>> {
    let Some(given) = settings.any(name)? else { return Ok(None) };
    if !given.is_instance_of::<PyString>() {
        return Stream::setting(settings, name);
    }
    let given = text(name, &given)?;
    let config = settings.get("config", path)?.map(|config| Config::detect(&config));
    let second = match config.transpose().or_raise()?.flatten() {
        Some(config) if config.address(&given).starts_with("kafka:///") => {
            config.stream(&given, role)
        }
        _ => given.parse().and_then(|mut address: Address| {
            let same = |own: &&Address| own.scheme == address.scheme && own.host == address.host;
            let shared = first.address().filter(same).map(|own| own.options.clone());
            let own = std::mem::replace(&mut address.options, shared.unwrap_or_default());
            address.options.merge(own);
            ackline::Stream::at(address)
        }),
    };
    let second = second.or_raise()?.with_connect_timeout(first.connect_timeout());
    Ok(Some(match first.codec() {
        Some(codec) => second.with_codec(codec.clone()),
        None => second,
    }))
}
