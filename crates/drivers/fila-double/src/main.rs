//! Runs the double until it is killed.

use std::process::ExitCode;

use fila_double::{Dialect, Double, Right, Settings};

const USAGE: &str = "usage: fila-double base|batch|binary PORT [JOURNAL]
With FILA_BOOTSTRAP_APIKEY set, every request needs that key.";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Some((dialect, settings)) = arguments() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match Double::start(dialect, settings).await {
        Ok(double) => {
            println!("{}", double.address());
            std::future::pending().await
        }
        Err(error) => {
            eprintln!("fila-double: {error}");
            ExitCode::FAILURE
        }
    }
}

fn arguments() -> Option<(Dialect, Settings)> {
    let mut arguments = std::env::args().skip(1);
    let dialect = match &*arguments.next()? {
        "base" => Dialect::Base,
        "batch" => Dialect::Batch,
        "binary" => Dialect::Binary,
        _ => return None,
    };
    let key = std::env::var("FILA_BOOTSTRAP_APIKEY").ok();
    let settings = Settings {
        port: arguments.next()?.parse().ok()?,
        journal: arguments.next().map(Into::into),
        keys: Vec::from_iter(key.map(|key| (key, vec![Right::Admin]))),
        ..Settings::default()
    };
    Some((dialect, settings))
}
