//! Standard error: notes, errors, questions and the progress bar.

use std::{
    fmt::{self, Display, Write as _},
    io::{self, IsTerminal, Write},
    time::Duration,
};

use ackline::{Error, ErrorKind, Result};
use indicatif::{HumanBytes, HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};

use crate::args::LogFormat;

#[derive(Clone)]
pub struct Console {
    quiet: bool,
    json: bool,
    bars: MultiProgress,
}

/// How far some work has come.
pub struct Progress {
    pub messages: u64,
    /// What is done and what there is in all, in any unit.
    pub share: Option<(u64, u64)>,
}

/// Takes the bar away when dropped.
pub struct Bar(Option<(ProgressBar, tokio::task::JoinHandle<()>)>);

impl Drop for Bar {
    fn drop(&mut self) {
        if let Some((bar, task)) = &self.0 {
            task.abort();
            bar.finish_and_clear();
        }
    }
}

impl Console {
    /// Also shows what the engine and the drivers log. Other crates' logs may hold secrets.
    pub fn new(quiet: bool, verbose: bool, format: LogFormat) -> Self {
        let json = format == LogFormat::Json;
        let console = Self { quiet, json, bars: MultiProgress::new() };
        let level = match (quiet, verbose) {
            (true, _) => Level::ERROR,
            (_, true) => Level::DEBUG,
            _ => Level::INFO,
        };
        let objects = tracing_subscriber::fmt::layer().json().flatten_event(true);
        let objects = objects.with_span_list(false).with_target(false).with_writer(io::stderr);
        let subscriber = tracing_subscriber::registry()
            .with(if json { objects.boxed() } else { console.clone().boxed() })
            .with(Targets::new().with_target("ackline", level));
        _ = tracing::subscriber::set_global_default(subscriber);
        console
    }

    pub fn error(&self, text: impl Display) {
        if self.json { tracing::error!("{text}") } else { self.line(text) }
    }

    pub fn note(&self, text: impl Display) {
        match (self.quiet, self.json) {
            (true, _) => {}
            (_, true) => tracing::info!("{text}"),
            _ => self.line(text),
        }
    }

    fn line(&self, text: impl Display) {
        // One write, so that the lines of several processes do not mix.
        let line = format!("ackline: {text}\n");
        self.bars.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
    }

    /// Shows a bar on a terminal, once the work has taken a second.
    pub fn progress(
        &self,
        verb: &'static str,
        measure: impl Fn() -> Progress + Send + 'static,
    ) -> Bar {
        self.bar(verb, |count| HumanCount(count).to_string(), measure)
    }

    /// The same, where [`Progress::messages`] counts bytes.
    pub fn progress_in_bytes(
        &self,
        verb: &'static str,
        measure: impl Fn() -> Progress + Send + 'static,
    ) -> Bar {
        self.bar(verb, |bytes| HumanBytes(bytes).to_string(), measure)
    }

    fn bar(
        &self,
        verb: &'static str,
        show: fn(u64) -> String,
        measure: impl Fn() -> Progress + Send + 'static,
    ) -> Bar {
        if self.quiet || self.json || !io::stderr().is_terminal() {
            return Bar(None);
        }
        let bar = self.bars.add(ProgressBar::no_length());
        let shown = bar.clone();
        let task = tokio::spawn(async move {
            let style = |template| ProgressStyle::with_template(template).expect("it is fixed");
            let bounded = style("{wide_bar} {percent:>3}%  {msg}, {eta} left");
            let endless = style("{spinner} {msg}");
            let start = tokio::time::Instant::now();
            tokio::time::sleep(Duration::from_secs(1)).await;
            loop {
                let Progress { messages, share } = measure();
                shown.set_style(if share.is_some() { bounded.clone() } else { endless.clone() });
                if let Some((done, all)) = share {
                    shown.update(|state| {
                        state.set_len(all);
                        state.set_pos(done);
                    });
                }
                let rate = (messages as f64 / start.elapsed().as_secs_f64()) as u64;
                shown.set_message(format!("{} {verb}, {}/s", show(messages), show(rate)));
                shown.tick();
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Bar(Some((bar, task)))
    }

    /// Asks before something that cannot be undone. `action` completes "this would …".
    pub async fn confirm(&self, yes: bool, action: String) -> Result<()> {
        if yes {
            return Ok(());
        }
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Err(
                Error::usage(format!("this would {action}")).remedy("Add --yes to go ahead")
            );
        }
        let answer = tokio::task::spawn_blocking(move || {
            let mut answer = String::new();
            _ = write!(io::stderr(), "This will {action}. Go ahead? [y/N] ");
            _ = io::stdin().read_line(&mut answer);
            answer
        });
        match answer.await.unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new(ErrorKind::Other, "nothing was changed")),
        }
    }
}

impl<S: Subscriber> Layer<S> for Console {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        self.line(text);
    }
}

/// `1 message` or `2 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
