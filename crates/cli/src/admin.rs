//! The administration commands, but for `info`.

use std::fmt::Write as _;

use ackline::{CreateSpec, Error, ErrorKind, Model, Retention, Start, TrimOptions};
use indicatif::HumanBytes;

use crate::{
    Failure, Outcome, Session,
    args::{Create, Delete, Ls, Seek, Target, Trim, Verify},
    console::counted,
    info::{json_line, table},
    output::print,
};

pub async fn latest(args: Target) -> Outcome {
    print(format!("{}\n", args.open()?.latest().await?)).await?;
    Ok(())
}

pub async fn ls(args: Ls, session: &Session) -> Outcome {
    let streams = args.backend.stream(args.place.as_deref().unwrap_or_default())?.list().await?;
    if args.json {
        print(json_line(&streams)).await?;
    } else if streams.is_empty() {
        session.console.note("there are no streams");
    } else {
        let rows = streams.into_iter().map(|stream| {
            let messages = stream.messages.map(|count| count.to_string());
            let size = stream.bytes.map(|bytes| HumanBytes(bytes).to_string());
            [Some(stream.address), Some(stream.kind.into()), messages, size]
        });
        print(table(["STREAM", "KIND", "MESSAGES", "SIZE"], rows)).await?;
    }
    Ok(())
}

pub async fn create(args: Create, session: &Session) -> Outcome {
    let stream = args.target.open()?;
    match stream.create(&CreateSpec { shards: args.shards, retention: args.keep.retention() }).await
    {
        Ok(()) => session.console.note(format!("created {}", stream.name())),
        Err(error) if args.if_missing && error.kind() == ErrorKind::Conflict => {
            session.console.note(format!("{} exists, and is left as it is", stream.name()));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

pub async fn delete(args: Delete, session: &Session) -> Outcome {
    let stream = args.target.open()?;
    let (what, deleted) = if let Some(group) = &args.group {
        let what = format!("the group {group} of {}", stream.name());
        session
            .console
            .confirm(args.yes, format!("delete {what}, with its place in the stream"))
            .await?;
        (what, stream.delete_group(group).await)
    } else {
        session
            .console
            .confirm(
                args.yes,
                format!("delete {}{}", stream.name(), stream.capabilities().deletion),
            )
            .await?;
        (stream.name().to_owned(), stream.delete().await)
    };
    match deleted {
        Ok(()) => session.console.note(format!("deleted {what}")),
        Err(error) if args.if_exists && error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

pub async fn seek(args: Seek, session: &Session) -> Outcome {
    let stream = args.target.open()?;
    let to = args.to.start(&stream)?;
    match (stream.capabilities().model, &args.group, &to) {
        (Model::Log, None, _) => {
            return Err(Error::usage("a seek needs the group to move")
                .remedy("Name it with -g")
                .into());
        }
        (Model::Queue, None, Start::Latest | Start::Since(_)) => {
            let action =
                format!("ack every earlier message of {}, for all its readers", stream.name());
            session.console.confirm(args.yes, action).await?;
        }
        _ => {}
    }
    stream.seek(args.group.as_deref(), &to).await?;
    let Some(name) = args.group else {
        session.console.note(format!("moved {}", stream.name()));
        return Ok(());
    };
    let groups = stream.info().await.map(|info| info.groups).unwrap_or_default();
    let lag = groups.iter().find(|group| group.name == name);
    let lag = lag.map(|group| format!(", which has {} to read", counted(group.lag, "message")));
    session.console.note(format!("moved the group {name}{}", lag.unwrap_or_default()));
    Ok(())
}

pub async fn trim(args: Trim, session: &Session) -> Outcome {
    let stream = args.target.open()?;
    let before = args.before.map(Start::Since).or(args.keep_last.map(Start::Last));
    let options = TrimOptions { retention: args.keep.retention(), before, force: args.force };
    if options.force || options.before.is_some() || options.retention != Retention::default() {
        let unacked = if options.force { ", even those that a group has not acked" } else { "" };
        let action = format!("remove old messages of {} for good{unacked}", stream.name());
        session.console.confirm(args.yes, action).await?;
    }
    let report = stream.trim(&options).await?;
    if args.json {
        print(json_line(&report)).await?;
        return Ok(());
    }
    let (messages, bytes) = (counted(report.messages, "message"), HumanBytes(report.bytes));
    session.console.note(format!("removed {messages} ({bytes}) from {}", stream.name()));
    if let Some(group) = report.held_by {
        session.console.note(format!(
            "more is kept, since the group {group} has not acked it. --force removes it too"
        ));
    }
    Ok(())
}

pub async fn verify(args: Verify) -> Outcome {
    let stream = args.target.open()?;
    let report = if args.repair { stream.repair().await } else { stream.verify().await }?;
    let mut text = String::new();
    for damage in &report.damage {
        _ = write!(text, "{}: {}", damage.place, damage.cause);
        if !damage.offsets.is_empty() {
            let (first, end) = (damage.offsets.start, damage.offsets.end);
            _ = write!(
                text,
                "; {} lost, offsets {first} to {}",
                counted(end - first, "message"),
                end - 1
            );
        }
        text += if damage.repaired { " (set aside)\n" } else { "\n" };
    }
    let (messages, bytes) = (counted(report.messages, "message"), HumanBytes(report.bytes));
    _ = writeln!(text, "{}: {messages} intact, {bytes} checked", stream.name());
    print(if args.json { json_line(&report) } else { text }).await?;
    match report.damage.iter().filter(|damage| !damage.repaired).count() as u64 {
        0 => Ok(()),
        places => Err(Failure::at_work(
            Error::new(ErrorKind::Corrupt, format!("damaged in {}", counted(places, "place")))
                .on(stream.name())
                .remedy(format!(
                    "`ackline verify {} --repair` sets the damage aside",
                    stream.name()
                )),
        )),
    }
}
