//! The engine's option structs, from the keyword arguments of the Python classes.

use std::{path::PathBuf, sync::Arc};

use ackline::{
    Batching, Codec, Filter, Mark, OnFailure, Position, ReaderOptions, Reset, Retention,
    RetryPolicy, Rewind, Shard, Start, Stream, Unmatched, WriterOptions,
};
use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyMapping, PyString},
};

use crate::{
    arguments::{count, duration, size, time},
    codec::{self, HostedCodec},
    error::{self, OrRaise, usage, wrong_type},
    host::Host,
};

/// Keyword arguments. `None` is the same as leaving one out, and keeps the engine's default.
pub struct Settings<'a, 'py>(pub &'a Bound<'py, PyDict>);

type Parse<'py, T> = fn(&str, &Bound<'py, PyAny>) -> PyResult<T>;

pub fn text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(name, "a str", value))?;
    Ok(error::utf8(text)?.to_owned())
}

pub fn path(name: &str, value: &Bound<'_, PyAny>) -> PyResult<PathBuf> {
    value.extract().map_err(|_| wrong_type(name, "a path", value))
}

fn reset(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Reset> {
    let (history, step): Pair<'_> =
        value.extract().map_err(|_| wrong_type(name, "a tuple of a history and a step", value))?;
    Ok(Reset { history: path("a history", &history)?, step: count("a step", &step)? })
}

fn flag(name: &str, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(value.cast::<PyBool>().map_err(|_| wrong_type(name, "True or False", value))?.is_true())
}

impl<'py> Settings<'_, 'py> {
    pub fn any(&self, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(self.0.get_item(name)?.filter(|value| !value.is_none()))
    }

    pub fn get<T>(&self, name: &str, parse: Parse<'py, T>) -> PyResult<Option<T>> {
        self.any(name)?.map(|value| parse(name, &value)).transpose()
    }

    pub fn set<T>(&self, name: &str, parse: Parse<'py, T>, field: &mut T) -> PyResult<()> {
        self.get(name, parse).map(|value| value.into_iter().for_each(|value| *field = value))
    }

    pub fn flag(&self, name: &str) -> PyResult<bool> {
        Ok(self.get(name, flag)?.unwrap_or(false))
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> PyResult<Option<T>> {
        let Some(given) = self.get(name, text)? else { return Ok(None) };
        let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&given));
        found.map(|choice| Some(choice.1)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|choice| format!("'{}'", choice.0)).collect();
            usage(format!("{name} must be one of {}, not '{given}'", names.join(", ")))
        })
    }

    pub fn codec(&self) -> PyResult<Option<Arc<dyn Codec>>> {
        let Some(host) = self.any("codec")? else { return Ok(None) };
        Ok(Some(Arc::new(HostedCodec(host.cast::<Host>()?.get().client()?))))
    }

    pub fn retry(&self, name: &str) -> PyResult<Option<RetryPolicy>> {
        let Some(given) = self.any(name)? else { return Ok(None) };
        let given = Settings(given.cast()?);
        let mut policy = RetryPolicy::default();
        if let Some(attempts) = given.get("max_attempts", count)? {
            policy = policy.with_max_attempts(attempts);
        }
        if let Some(delay) = given.get("base_delay", duration)? {
            policy = policy.with_base_delay(delay);
        }
        if let Some(delay) = given.get("max_delay", duration)? {
            policy = policy.with_max_delay(delay);
        }
        if let Some(factor) = given.any("factor")? {
            policy = policy.with_factor(factor.extract()?);
        }
        Ok(Some(policy))
    }

    pub fn retention(&self) -> PyResult<Retention> {
        let max_bytes = self.get("max_bytes", size)?.map(|bytes| bytes as u64);
        Ok(Retention { max_age: self.get("max_age", duration)?, max_bytes })
    }

    /// The start point, if one is given.
    pub fn start(&self, stream: &Stream) -> PyResult<Option<Start>> {
        let ends = [("beginning", &Start::Beginning), ("latest", &Start::Latest)];
        let cursor = self.get("after", text)?.map(|cursor| cursor.parse().or_raise());
        let offsets = self.any("offsets")?.map(|offsets| marks(stream, &offsets));
        let mut given = [
            self.choice("start", &ends)?.cloned(),
            self.get("since", time)?.map(Start::Since),
            self.get("last", count)?.map(Start::Last),
            cursor.transpose()?.map(Start::After),
            offsets.transpose()?.map(Start::Offsets),
        ]
        .into_iter()
        .flatten();
        match (given.next(), given.next()) {
            (start, None) => Ok(start),
            _ => Err(usage("give only one of start, since, last, after and offsets")),
        }
    }

    pub fn writer(&self) -> PyResult<WriterOptions> {
        let mut options = WriterOptions::default();
        let linger = self.get("linger", duration)?;
        let lingering = Batching::Linger(linger.unwrap_or(std::time::Duration::from_millis(50)));
        let modes = [("auto", Batching::Auto), ("linger", lingering), ("off", Batching::Off)];
        options.batching = match (self.choice("batch", &modes)?, linger) {
            (None, None) => Batching::Auto,
            (None | Some(Batching::Linger(_)), _) => lingering,
            (Some(mode), None) => mode,
            (Some(_), Some(_)) => return Err(usage("linger goes only with batch='linger'")),
        };
        let on_failure = [
            ("hold_key", OnFailure::HoldKey),
            ("stop", OnFailure::Stop),
            ("pass_refused", OnFailure::PassRefused),
        ];
        options.on_failure = self.choice("on_failure", &on_failure)?.unwrap_or_default();
        options.batch_size = self.get("batch_size", count)?;
        options.producer = self.get("producer", text)?;
        options.codec = self.codec()?;
        self.set("timeout", duration, &mut options.timeout)?;
        self.set("buffer", size, &mut options.buffer)?;
        self.set("max_message", size, &mut options.max_message)?;
        self.set("first_sequence", count, &mut options.first_sequence)?;
        Ok(options)
    }

    pub fn reader(&self, stream: &Stream) -> PyResult<ReaderOptions> {
        let scopes = [("replayed", Rewind::FilterReplayed), ("all", Rewind::FilterAll)];
        let rewind = match (self.flag("rewind")?, self.choice("filter_scope", &scopes)?) {
            (true, scope) => Some(scope.unwrap_or(Rewind::FilterReplayed)),
            (false, None) => None,
            (false, Some(_)) => return Err(usage("filter_scope goes only with rewind=True")),
        };
        let unmatched = [("ack", Unmatched::Ack), ("release", Unmatched::Release)];
        let mut options = ReaderOptions {
            group: self.get("group", text)?,
            shared: self.flag("shared")?,
            peek: self.flag("peek")?,
            rewind,
            start: self.start(stream)?.unwrap_or_default(),
            follow: self.flag("follow")?,
            end: self.get("end", text)?.map(|end| end.parse().or_raise()).transpose()?,
            limit: self.get("limit", count)?,
            idle: self.get("idle", duration)?,
            filter: self.filter(rewind)?,
            unmatched: self.choice("unmatched", &unmatched)?,
            codec: self.codec()?,
            record: self.get("record", path)?,
            reset: self.get("reset", reset)?,
            ..ReaderOptions::default()
        };
        self.set("prefetch", size, &mut options.prefetch)?;
        self.set("max_unacked", count, &mut options.max_unacked)?;
        self.set("max_hold", duration, &mut options.max_hold)?;
        self.set("ack_timeout", duration, &mut options.ack_timeout)?;
        self.set("revoke_timeout", duration, &mut options.revoke_timeout)?;
        Ok(options)
    }

    fn filter(&self, rewind: Option<Rewind>) -> PyResult<Filter> {
        let mut filter = Filter::default();
        if self.any("filter")?.is_some() {
            // The function's verdict replaces the message, which this scope would then hand over.
            if rewind == Some(Rewind::FilterReplayed) {
                return Err(usage(
                    "a filter function on a rewind needs filter_scope='all'. To filter only what is \
                     replayed, use key_regex or header_regex, or test message.consumed_before.",
                ));
            }
            filter = filter.and(|record| !codec::is_filtered_out(record));
        }
        if let Some(pattern) = self.get("key_regex", text)? {
            filter = filter.key(&pattern).or_raise()?;
        }
        if let Some(patterns) = self.any("header_regex")? {
            for (name, pattern) in items("header_regex", &patterns)? {
                let (name, pattern) =
                    (text("a header's name", &name)?, text("a pattern", &pattern)?);
                filter = filter.header(&name, &pattern).or_raise()?;
            }
        }
        Ok(filter)
    }
}

type Pair<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>);

fn items<'py>(name: &str, value: &Bound<'py, PyAny>) -> PyResult<Vec<Pair<'py>>> {
    value.cast::<PyMapping>().map_err(|_| wrong_type(name, "a dict", value))?.items()?.extract()
}

/// From `{shard: offset}`, or `{(topic, shard): offset}` where an address names several topics.
pub fn marks(stream: &Stream, offsets: &Bound<'_, PyAny>) -> PyResult<Vec<Mark>> {
    let topics = stream.topics();
    let shard = |key: &Bound<'_, PyAny>| match key.extract::<(String, Bound<'_, PyAny>)>() {
        Ok((topic, number)) => match topics.iter().position(|known| *known == topic) {
            Some(index) => Ok(Shard { topic: index as u32, number: count("a shard", &number)? }),
            None => Err(usage(format!("the address has no topic `{topic}`"))),
        },
        Err(_) if topics.len() > 1 => {
            Err(usage("the address names several topics, so name each shard as (topic, number)"))
        }
        Err(_) => Ok(Shard::new(count("a shard", key)?)),
    };
    (items("offsets", offsets)?.iter())
        .map(|(key, offset)| {
            Ok(Mark { shard: shard(key)?, position: Position::at(count("an offset", offset)?) })
        })
        .collect()
}
