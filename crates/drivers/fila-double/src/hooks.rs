//! The few shapes of Lua hook that the double understands, by their text.
//!
//! - `on_enqueue` takes the fairness key from the header in `msg.headers["NAME"]`.
//! - `on_failure` makes a dead letter if it says `"dlq"`, and if `msg.attempts >= N` and
//!   `msg.error == "TEXT"` hold, as far as it has them.

use regex::Regex;

#[derive(Default)]
pub struct Hooks {
    pub key_header: Option<String>,
    /// The least attempts, and the reason.
    dead_after: Option<(u32, Option<String>)>,
}

impl Hooks {
    /// `None` for what is not a whole function.
    pub fn read(on_enqueue: &str, on_failure: &str) -> Option<Self> {
        let whole = |lua: &str| lua.is_empty() || lua.trim_end().ends_with("end");
        let find = |lua: &str, pattern: &str| {
            Some(Regex::new(pattern).unwrap().captures(lua)?[1].to_owned())
        };
        let dead_after = || {
            let attempts = find(on_failure, r"msg\.attempts >= (\d{1,9})");
            let reason = find(on_failure, r#"msg\.error == "(.*?)""#);
            (attempts.map_or(0, |digits| digits.parse().unwrap_or(0)), reason)
        };
        (whole(on_enqueue) && whole(on_failure)).then(|| Self {
            key_header: find(on_enqueue, r#"msg\.headers\["(.*?)"\]"#),
            dead_after: on_failure.contains(r#""dlq""#).then(dead_after),
        })
    }

    /// `attempts` counts the one that has just failed.
    pub fn is_dead(&self, attempts: u32, reason: &str) -> bool {
        self.dead_after.as_ref().is_some_and(|(least, wanted)| {
            attempts >= *least && wanted.as_ref().is_none_or(|wanted| wanted == reason)
        })
    }
}
