//! Takes a message's key and time from fields of its JSON value, which stays as it is.

use std::borrow::Cow;

use ackline_core::{Error, Result, Time, TimeUnit};
use ackline_table::walk;

use crate::{DecodeOptions, bad_data, excerpt, json, listed};

const KEY: usize = 0;
const TIME: usize = 1;
const ROLES: [&str; 2] = ["key", "time"];

pub(crate) struct Fields<'a> {
    paths: [Option<Cow<'a, str>>; 2],
    options: &'a DecodeOptions,
}

#[derive(Default)]
pub(crate) struct Found<'v> {
    pub key: Option<Cow<'v, str>>,
    pub time: Option<Time>,
}

impl<'a> Fields<'a> {
    pub fn new(options: &'a DecodeOptions) -> Self {
        let paths = [&options.key_field, &options.time_field];
        Self { paths: paths.map(|path| path.as_deref().map(Cow::from)), options }
    }

    /// Replaces each field's name with the name of the column that `resolve` finds for it.
    pub fn rename(&mut self, mut resolve: impl FnMut(&str) -> Result<String>) -> Result<()> {
        for path in self.paths.iter_mut().flatten() {
            *path = resolve(path)?.into();
        }
        Ok(())
    }

    #[inline]
    pub fn find<'v>(&self, value: Option<&'v [u8]>) -> Result<Found<'v>> {
        match (&self.paths, value) {
            // A tombstone has no fields, and keeps the key and the time that it came with.
            ([None, None], _) | (_, None) => Ok(Found::default()),
            (_, Some(value)) => self.parse(value),
        }
    }

    fn parse<'v>(&self, value: &'v [u8]) -> Result<Found<'v>> {
        let explain = |error: Error| match value.trim_ascii() {
            _ if str::from_utf8(value).is_err() => {
                error.remedy("Name the file's encoding with --encoding")
            }
            [b'{', .., b'}'] => error,
            [b'[', ..] => {
                error.remedy("Turn an array into one object a line, as `jq -c '.[]'` does")
            }
            _ => error.remedy(
                "--key-field and --time-field need one JSON object a line, or --format csv",
            ),
        };
        let object = json::object(value).map_err(explain)?;
        let paths = self.paths.each_ref().map(Option::as_deref);
        let raw = walk::lookup(object, paths, self.options.max_depth).map_err(explain)?;
        let mut found = Found::default();
        for (role, path) in self.paths.iter().enumerate() {
            let Some(path) = path else { continue };
            let named = || format!("the {} field {}", ROLES[role], excerpt(path));
            match (role, raw[role]) {
                (_, None | Some("null")) | (TIME, Some("\"\"")) => {
                    if !self.options.allow_missing {
                        return Err(absent(&named(), role, raw[role], object));
                    }
                }
                (_, Some(nested)) if nested.starts_with(['{', '[']) => {
                    return Err(bad_data(format!("{} holds {}", named(), excerpt(nested)))
                        .remedy("Name a field that holds text or a number, as in user.id"));
                }
                (KEY, Some(key)) => found.key = Some(walk::text(key)),
                (_, Some(time)) => {
                    let time = self.time(&walk::text(time));
                    found.time = Some(time.map_err(|error| error.context(named()))?);
                }
            }
        }
        Ok(found)
    }

    fn time(&self, text: &str) -> Result<Time> {
        match &self.options.time_format {
            Some(pattern) => {
                Time::parse_by(pattern, text).map_err(|error| bad_data(error.message()))
            }
            None => parse_time(text, self.options.time_unit),
        }
    }
}

/// Reads a time in data. A number too small to be a recent Unix time is more likely a year, a
/// spreadsheet's day count or a time since start-up, so it needs its unit stated.
pub(crate) fn parse_time(text: &str, unit: Option<TimeUnit>) -> Result<Time> {
    const YEAR_1973: u64 = 100_000_000_000_000_000;
    let time = Time::parse(text, unit).map_err(|error| {
        bad_data(error.message()).remedy(
            "Write it as 2018-02-03T12:00:00Z, or say what it is with --time-unit, or with \
             --time-format as in '%d/%m/%Y %H:%M'",
        )
    })?;
    if unit.is_none()
        && time.nanos().unsigned_abs() < YEAR_1973
        && text.trim().parse::<f64>().is_ok()
    {
        return Err(bad_data(format!("{} as Unix seconds would be {time}", excerpt(text))).remedy(
            "If that is meant, add --time-unit s. If it is a spreadsheet's day number, save the \
             column as dates",
        ));
    }
    Ok(time)
}

fn absent(named: &str, role: usize, raw: Option<&str>, object: &str) -> Error {
    let mut names = Vec::new();
    _ = walk::children(object, usize::MAX, |name, _| names.push(name));
    bad_data(match raw {
        Some(_) => format!("{named} is empty"),
        None => format!("{named} is missing (the fields here are {})", listed(names)),
    })
    .remedy(format!(
        "Add --allow-missing to write such messages without a {} of their own",
        ROLES[role]
    ))
}
