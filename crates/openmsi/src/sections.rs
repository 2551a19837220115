//! The syntax of a config file: Python's INI, with environment variables.
//!
//! A value may be a password, so no error shows one.

use std::{collections::BTreeMap, env, sync::LazyLock};

use ackline::{Error, Result};
use configparser::ini::Ini;
use regex::{Captures, Regex};

pub type Section = BTreeMap<String, String>;

/// Python's limit on `%(name)s` within `%(name)s`.
const MAX_DEPTH: usize = 10;

/// The most references that one value may follow in all, since each level can multiply them.
const MAX_REFERENCES: usize = 1000;

/// Values as they are written. Each is expanded only when asked for, so a variable that is not set
/// matters only to a program that uses its section.
#[derive(Clone)]
pub struct Sections(BTreeMap<String, Section>);

impl Sections {
    pub fn parse(text: &str) -> Result<Self> {
        let mut syntax = Ini::new().defaults();
        syntax.enable_inline_comments = false;
        syntax.multiline = true;
        let parsed = Ini::new_from_defaults(syntax).read(text.to_owned()).map_err(Error::usage)?;
        let mut sections = BTreeMap::new();
        for (title, lines) in parsed {
            let section = lines.into_iter().map(|(name, value)| match value {
                Some(value) if !name.contains(char::is_whitespace) => Ok((name, value)),
                _ => Err(Error::usage(format!("a line of [{title}] is not `name = value`"))
                    .remedy("Start a comment with #")),
            });
            let section = section.collect::<Result<_>>()?;
            sections.insert(title, section);
        }
        Ok(Self(sections))
    }

    pub fn has(&self, title: &str) -> bool {
        self.0.contains_key(title)
    }

    /// A section's options, with those of `[DEFAULT]`. One with no value is left out.
    pub fn section(&self, title: &str) -> Result<Section> {
        let names = [title, "default"].into_iter().flat_map(|title| self.0.get(title)).flatten();
        let mut section = Section::new();
        for (name, _) in names {
            section.extend(self.get(title, name)?.map(|value| (name.clone(), value)));
        }
        Ok(section)
    }

    pub fn get(&self, title: &str, name: &str) -> Result<Option<String>> {
        let Some(written) = self.written(title, name) else { return Ok(None) };
        let expand = || {
            if written.contains('\n') && !name.ends_with(".pem") && !name.ends_with(".servers") {
                return Err(Error::usage("the indented line below it would be part of its value")
                    .remedy("Start the lines of a section in one column"));
            }
            with_variables(name, self.interpolate(title, written, 0, &mut 0)?)
        };
        let value = expand().map_err(|error| error.context(format!("`{name}` in [{title}]")))?;
        Ok(Some(value).filter(|value| !value.is_empty()))
    }

    fn written(&self, title: &str, name: &str) -> Option<&String> {
        self.0.get(title)?.get(name).or_else(|| self.0.get("default")?.get(name))
    }

    /// `%%` stands for `%`, and `%(name)s` for another option of the section.
    fn interpolate(
        &self,
        title: &str,
        mut rest: &str,
        depth: usize,
        followed: &mut usize,
    ) -> Result<String> {
        let mut value = String::new();
        while let Some((before, after)) = rest.split_once('%') {
            value.push_str(before);
            if let Some(after) = after.strip_prefix('%') {
                value.push('%');
                rest = after;
                continue;
            }
            let reference = after.strip_prefix('(').and_then(|after| after.split_once(")s"));
            let other = reference.and_then(|(name, _)| self.written(title, &name.to_lowercase()));
            let (Some((_, after)), Some(other)) = (reference, other) else {
                return Err(Error::usage("a % names no other option").remedy("Write a % as %%"));
            };
            *followed += 1;
            if depth == MAX_DEPTH || *followed > MAX_REFERENCES {
                return Err(Error::usage("its %(name)s references do not end"));
            }
            value.push_str(&self.interpolate(title, other, depth + 1, followed)?);
            rest = after;
        }
        Ok(value + rest)
    }
}

/// Only a value that starts with `$` has variables. One that is not set stays as it is written,
/// unless none is set.
fn with_variables(option: &str, value: String) -> Result<String> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$(?:([0-9A-Za-z_]+)|\{([^}]*)\})").expect("the pattern is valid")
    });
    // The two forms of ackline's own are resolved with every other option.
    if !value.starts_with('$') || value.starts_with("${env:") || value.starts_with("${file:") {
        return Ok(value);
    }
    let expanded = VARIABLE.replace_all(&value, |found: &Captures<'_>| {
        let (whole, [name]) = found.extract();
        env::var(name).unwrap_or_else(|_| whole.to_owned())
    });
    if expanded != value {
        return Ok(expanded.into_owned());
    }
    // What looks like a variable may be a password that starts with `$`.
    let secret = ["password", "secret", "token"].iter().any(|word| option.contains(word));
    Err(Error::usage(match VARIABLE.find(&value).filter(|_| !secret) {
        Some(variable) => format!("the environment variable {} is not set", variable.as_str()),
        None => "the environment variable that it names is not set".to_owned(),
    }))
}
