//! Addresses, split into the parts that a driver interprets.

use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::{Error, Options, Result};

/// An address: `scheme://host/path?options`, or a bare name with options.
///
/// It is not quite a URL, since the host may be a list, a queue's name or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The scheme in lower case. Empty for a bare name.
    pub scheme: String,
    /// What stands between `://` and the next `/`.
    pub host: String,
    /// What follows that `/`, percent-decoded, or the bare name as it was typed.
    pub path: String,
    /// The query's options.
    pub options: Options,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (place, query) = text.split_once('?').unwrap_or((text, ""));
        let mut address = Self::default();
        match place.split_once("://") {
            None => place.clone_into(&mut address.path),
            // The rest is not shown, since what stands before an `@` is usually a password.
            Some((scheme, rest)) if rest.contains('@') && !rest.starts_with('/') => {
                return Err(Error::usage(format!(
                    "a {scheme}:// address cannot hold a user or a password"
                ))
                .remedy("Give credentials as options"));
            }
            Some((scheme, rest)) => {
                let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
                address.scheme = scheme.to_ascii_lowercase();
                host.clone_into(&mut address.host);
                address.path = decode(path)?;
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            address.options.set_pair(&decode(pair)?)?;
        }
        Ok(address)
    }
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(Error::usage("a %-escape in the address is not UTF-8")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_splits_into_its_parts() {
        let mut address: Address = "Kafka://a:1,b:2/x%20y?p=a+b%26c".parse().unwrap();
        assert_eq!((&*address.scheme, &*address.host, &*address.path), ("kafka", "a:1,b:2", "x y"));
        assert_eq!(address.options.take("p").unwrap(), "a+b&c");
        assert_eq!("orders".parse::<Address>().unwrap().path, "orders");
    }

    #[test]
    fn a_refusal_never_shows_a_secret() {
        for text in [
            "kafka://me:hunter2@host/t",
            "kafka://me:a/hunter2@host/t",
            "s?hunter2",
            "s?a=&b=hunter2",
        ] {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
