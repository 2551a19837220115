//! Back-end options, from an address, a file or the caller.

use std::{collections::BTreeMap, fmt, path::Path, str::FromStr, time::Duration};

use crate::{Error, Result, parse_duration};

/// Named settings for a driver. A value may be a secret, so no error or `Debug` shows one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    /// Sets an option, replacing an earlier value. `${env:NAME}` stands for that environment
    /// variable and `${file:PATH}` for that file's text, which keeps secrets off a command line.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let value = resolve(value).map_err(|error| error.context(format!("option `{name}`")))?;
        if name.is_empty() {
            return Err(Error::usage("an option has no name").remedy("Write it as name=value"));
        }
        if value.is_empty() {
            return Err(Error::usage(format!("option `{name}` is empty"))
                .remedy("Give it a value or leave it out"));
        }
        self.0.insert(name.to_owned(), value);
        Ok(())
    }

    /// Sets an option given as `name=value`.
    pub fn set_pair(&mut self, pair: &str) -> Result<()> {
        let (name, value) = (pair.split_once('='))
            .ok_or_else(|| Error::usage("an option has no `=`").remedy("Write it as name=value"))?;
        self.set(name.trim(), value)
    }

    /// Reads a file of `name=value` lines, such as kcat's. `#` starts a comment line.
    pub fn from_file(path: &Path) -> Result<Self> {
        let text = read(path)?;
        let mut options = Self::default();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate()
        {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            match line.split_once('=') {
                Some((name, value)) => options.set(name.trim_end(), value.trim_start()),
                None => options.set_pair(line),
            }
            .map_err(|error| error.context(format!("{} line {}", path.display(), index + 1)))?;
        }
        Ok(options)
    }

    /// Adds `others`, which win where both have a name.
    pub fn merge(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    /// Removes and returns an option.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// Removes and parses an option. `expected` completes "must be …".
    pub fn take_parsed<T: FromStr>(&mut self, name: &str, expected: &str) -> Result<Option<T>> {
        self.take_with(name, expected, |value| value.parse().ok())
    }

    /// Removes an option that is `true` or `false`, in any letter case.
    pub fn take_flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take_with(name, "true or false", |value| value.to_lowercase().parse().ok())
    }

    /// Removes an option that says how long to wait.
    pub fn take_wait(&mut self, name: &str) -> Result<Option<Duration>> {
        let sane = Duration::from_millis(1)..=Duration::from_secs(3600);
        let parse = |value: &str| parse_duration(value).ok().filter(|wait| sane.contains(wait));
        self.take_with(name, "a duration from 1ms to 1h, such as 20s", parse)
    }

    /// Removes an option and reads it with `parse`. `expected` completes "must be …".
    pub fn take_with<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || Error::usage(format!("option `{name}` must be {expected}"));
        self.take(name).map(|value| parse(&value).ok_or_else(wrong)).transpose()
    }

    /// Refuses any option that was not taken. `known` lists the ones that exist.
    pub fn finish(self, known: &[&str]) -> Result<()> {
        match self.0.keys().next() {
            Some(name) => Err(Error::usage(format!("unknown option `{name}`"))
                .remedy(format!("The options here are {}", known.join(", ")))),
            None => Ok(()),
        }
    }
}

fn resolve(value: &str) -> Result<String> {
    let reference = |kind: &str| value.strip_prefix(kind)?.strip_suffix('}');
    if let Some(name) = reference("${env:") {
        std::env::var(name).map_err(|_| Error::usage(format!("the variable {name} is not set")))
    } else if let Some(path) = reference("${file:") {
        Ok(read(Path::new(path))?.trim_end_matches(['\r', '\n']).to_owned())
    } else {
        Ok(value.to_owned())
    }
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path)
        .map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))
}

impl IntoIterator for Options {
    type Item = (String, String);
    type IntoIter = std::collections::btree_map::IntoIter<String, String>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        let folder = tempfile::tempdir().unwrap();
        let (secret, config) = (folder.path().join("secret"), folder.path().join("config"));
        std::fs::write(&secret, "hunter2\n").unwrap();
        let text =
            format!("\u{feff}# note\r\n\r\n a = b=c \r\npassword=${{file:{}}}", secret.display());
        std::fs::write(&config, text).unwrap();
        let options = Options::from_file(&config).unwrap();
        assert!(!format!("{options:?}").contains("hunter2"));
        let pairs: Vec<_> = options.into_iter().collect();
        assert_eq!(pairs, [("a".into(), "b=c".into()), ("password".into(), "hunter2".into())]);
    }

    #[test]
    fn a_bad_line_is_named_by_number_and_not_shown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a=b\npassword hunter2\n").unwrap();
        let error = Options::from_file(file.path()).unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }
}
