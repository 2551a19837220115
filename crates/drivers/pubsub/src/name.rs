//! The names of topics and subscriptions, as the service and as addresses write them.

use std::fmt;

use ackline_core::{Error, Result};

/// What the service reports as the topic of a subscription that has outlived it.
pub const DELETED_TOPIC: &str = "_deleted-topic_";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Project,
    Topic,
    Subscription,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Project => "project",
            Self::Topic => "topic",
            Self::Subscription => "subscription",
        }
    }
}

/// A project, or a topic or subscription in one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub kind: Kind,
    pub project: String,
    pub id: String,
}

impl Name {
    pub fn project(project: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        if project.is_empty() || !project.chars().all(allowed) {
            return Err(Error::usage(format!("`{}` is not a project id", project.escape_debug()))
                .remedy("Use the id that `gcloud projects list` shows, not the project's name"));
        }
        Ok(Self { kind: Kind::Project, project: project.to_owned(), id: project.to_owned() })
    }

    /// A topic or a subscription that a user named.
    pub fn new(kind: Kind, project: &str, id: &str) -> Result<Self> {
        let valid = (3..=255).contains(&id.len())
            && id.starts_with(|c: char| c.is_ascii_alphabetic())
            && !id.starts_with("goog")
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~+%".contains(c));
        if !valid {
            let message = format!("`{}` cannot name a {}", id.escape_debug(), kind.word());
            return Err(Error::usage(message).remedy(
                "Use 3 to 255 letters, digits and -_.~+%, starting with a letter but not `goog`",
            ));
        }
        Ok(Self { kind, id: id.to_owned(), ..Self::project(project)? })
    }

    /// Reads `projects/P/topics/T` or `projects/P/subscriptions/S`.
    pub fn from_path(path: &str) -> Option<Self> {
        let (project, rest) = path.strip_prefix("projects/")?.split_once('/')?;
        let (kind, id) = match rest.split_once('/')? {
            ("topics", id) => (Kind::Topic, id),
            ("subscriptions", id) => (Kind::Subscription, id),
            _ => return None,
        };
        Some(Self { kind, project: project.to_owned(), id: id.to_owned() })
    }

    /// The name in the service's calls.
    pub fn path(&self) -> String {
        match self.kind {
            Kind::Project => format!("projects/{}", self.project),
            kind => format!("projects/{}/{}s/{}", self.project, kind.word(), self.id),
        }
    }

    /// Whether the service means this by `path`. It answers with a project's id even when it was
    /// asked by the project's number.
    pub fn is(&self, path: &str) -> bool {
        let numbered = self.project.bytes().all(|byte| byte.is_ascii_digit());
        Self::from_path(path)
            .is_some_and(|other| other.id == self.id && (numbered || other.project == self.project))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Project => write!(f, "project `{}`", self.id),
            kind => write!(f, "{} `{}` in project `{}`", kind.word(), self.id, self.project),
        }
    }
}

/// The address of a topic or a project, and of a subscription to it.
pub fn address(place: &Name, subscription: Option<&Name>) -> String {
    let mut address = format!("pubsub://{}", place.project);
    if place.kind == Kind::Topic {
        address += &format!("/{}", place.id);
    }
    if let Some(name) = subscription {
        let name = if name.project == place.project { name.id.clone() } else { name.path() };
        address += &format!("?subscription={name}");
    }
    address.replace('%', "%25")
}
