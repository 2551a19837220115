//! A node's config file. It may hold passwords, so no error shows a value.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ackline::{Error, Options, Result, driver::Address};
use base64::{Engine, engine::general_purpose::STANDARD};
use configparser::ini::Ini;

use crate::secret;

/// kafka-python's names for how to reach and enter a cluster, with librdkafka's.
const PROPERTIES: [(&str, &str); 10] = [
    ("bootstrap_servers", "bootstrap.servers"),
    ("security_protocol", "security.protocol"),
    ("sasl_mechanism", "sasl.mechanism"),
    ("sasl_plain_username", "sasl.username"),
    ("sasl_plain_password", "sasl.password"),
    ("ssl_cafile", "ssl.ca.location"),
    ("ssl_certfile", "ssl.certificate.location"),
    ("ssl_keyfile", "ssl.key.location"),
    ("ssl_password", "ssl.key.password"),
    ("ssl_crlfile", "ssl.crl.location"),
];

pub struct Config {
    pub path: PathBuf,
    pub id: String,
    /// By title, in lower case.
    sections: BTreeMap<String, BTreeMap<String, String>>,
}

impl Config {
    /// Reads the file at `path`, or the one in that folder which has the folder's name.
    pub fn load(path: &Path) -> Result<Self> {
        let mut path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        if let Some(name) = path.file_name().filter(|_| path.is_dir()) {
            path = path.join(name).with_added_extension("config");
        }
        let bytes = secret::read("the node's config", &path)?;
        let mut syntax = Ini::new().defaults();
        syntax.delimiters = vec![':'];
        syntax.enable_inline_comments = false;
        let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
        let parsed = (Ini::new_from_defaults(syntax).read(text))
            .map_err(|cause| Error::usage(cause).context(path.display()))?;
        let with_values = |lines: std::collections::HashMap<String, Option<String>>| {
            let pairs = lines.into_iter().filter_map(|(name, value)| Some((name, value?)));
            pairs.filter(|(_, value)| !value.is_empty()).collect()
        };
        let sections: BTreeMap<_, BTreeMap<_, _>> =
            parsed.into_iter().map(|(title, lines)| (title, with_values(lines))).collect();
        let named = sections.get("default").and_then(|section| section.get("node_id")).cloned();
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { id: named.unwrap_or_else(stem), path, sections })
    }

    /// The node's section with this ending, as in `-chains`.
    fn section(&self, ending: &str) -> Option<&BTreeMap<String, String>> {
        self.sections.get(&format!("{}{ending}", self.id.to_lowercase()))
    }

    pub fn get(&self, ending: &str, name: &str) -> Option<&str> {
        let own = self.section(ending).and_then(|section| section.get(name));
        own.or_else(|| self.sections.get("default")?.get(name)).map(String::as_str)
    }

    pub fn wrong(&self, ending: &str, name: &str, how: &str) -> Error {
        Error::usage(format!("`{name}` in [{}{ending}] {how}", self.id))
            .context(self.path.display())
    }

    pub fn bytes(&self, ending: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let decode = |value: &str| match value.strip_prefix("base64#") {
            Some(encoded) => {
                STANDARD.decode(encoded).map_err(|_| self.wrong(ending, name, "is not base64"))
            }
            None => Ok(value.into()),
        };
        self.get(ending, name).map(decode).transpose()
    }

    pub fn text(&self, ending: &str, name: &str) -> Result<Option<String>> {
        let text =
            |bytes| String::from_utf8(bytes).map_err(|_| self.wrong(ending, name, "is not text"));
        self.bytes(ending, name)?.map(text).transpose()
    }

    pub fn seconds(&self, ending: &str, name: &str, default: f64) -> Result<f64> {
        let Some(value) = self.get(ending, name) else { return Ok(default) };
        (value.parse().ok().filter(|seconds| (1.0..1e10).contains(seconds)))
            .ok_or_else(|| self.wrong(ending, name, "is not a number of seconds"))
    }

    /// Each name and value of a section that is a list.
    pub fn entries(&self, ending: &str) -> Result<Vec<(&str, Vec<u8>)>> {
        let names = self.section(ending).into_iter().flat_map(BTreeMap::keys);
        (names.filter(|name| *name != "node_id"))
            .map(|name| Ok((&**name, self.bytes(ending, name)?.unwrap_or_default())))
            .collect()
    }

    /// A file that the node's own section names.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let named = self.get("", name).and_then(|value| value.strip_prefix("file#"));
        let missing = || {
            self.wrong("", name, "is missing, or is not file#PATH")
                .remedy("Give the config of a KafkaCrypto node, as `ackline keys provision` makes")
        };
        Ok(self.beside(named.ok_or_else(missing)?))
    }

    /// A path is sought beside the config, and then in the working folder. One that names the place
    /// where the node was made still finds a file that has moved with the config.
    fn beside(&self, named: &str) -> PathBuf {
        let folder = secret::folder_of(&self.path);
        let name = named.rsplit(['/', '\\']).next().unwrap_or(named);
        let places =
            [folder.join(named), std::path::absolute(named).unwrap_or_default(), folder.join(name)];
        places.iter().find(|place| place.is_file()).unwrap_or(&places[0]).clone()
    }

    /// The cluster that the node's own settings name, if they name one.
    pub fn brokers(&self) -> Result<Option<Address>> {
        let get = |name| match self.text("-kafka-crypto", name)? {
            None => self.text("-kafka", name),
            found => Ok(found),
        };
        if get("bootstrap_servers")?.is_none() {
            return Ok(None);
        }
        let protocol = get("security_protocol")?.unwrap_or_default().to_ascii_lowercase();
        let mut options = Options::default();
        for (name, property) in PROPERTIES {
            let idle = |kind| name.starts_with(kind) && !protocol.contains(kind);
            if let Some(mut value) = get(name)?.filter(|_| !idle("ssl") && !idle("sasl")) {
                if name.ends_with("file") {
                    value = self.beside(value.trim_start_matches("file#")).display().to_string();
                }
                options.set(property, &value)?;
            }
        }
        Ok(Some(Address { scheme: "kafka".into(), options, ..Address::default() }))
    }
}
