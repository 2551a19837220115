//! The `keys` commands.

use ackline_crypto::{
    KeyFile,
    kafkacrypto::{self, Node, NodeSpec, Root, Server},
};
use ackline_openmsi::Role;

use crate::{
    Outcome, Session,
    args::keys::{
        KeyPath, KeysCommand, KeysCommands, NodeRole, Provision, Renew, Retire, Revoke, Serve,
    },
    connect::Side,
    console::counted,
    output,
};

pub async fn run(KeysCommands::Keys(command): KeysCommands, session: &Session) -> Outcome {
    let Session { console, signals, .. } = session;
    match command {
        KeysCommand::New(KeyPath { file }) => {
            KeyFile::create(&file)?;
            let file = file.display();
            console
                .note(format_args!("made {file}; keep a copy, as nothing can be read without it"));
        }
        KeysCommand::Rotate(KeyPath { file }) => {
            let (id, file) = (KeyFile::rotate(&file)?, file.display());
            console
                .note(format_args!("writers now use key {id}; each reader needs the new {file}"));
        }
        KeysCommand::List(KeyPath { file }) => {
            output::print(KeyFile::open(file)?.ids().join("\n") + "\n").await?;
        }
        KeysCommand::Retire(Retire { file, id, yes }) => {
            let action = "make all that the key has encrypted unreadable".to_owned();
            signals.unless_stopped(console.confirm(yes, action)).await??;
            KeyFile::retire(&file, &id)?;
            console.note(format_args!("removed key {id} from {}", file.display()));
        }
        KeysCommand::Provision(args) => provision(args, session).await?,
        KeysCommand::Serve(args) => serve(*args, session).await?,
        KeysCommand::Renew(Renew { node, root, valid_for }) => {
            Root::open(root)?.renew(&node, valid_for)?;
            console.note(format_args!("renewed {}; restart what runs on it", node.display()));
        }
        KeysCommand::Revoke(args) => signals.unless_stopped(revoke(*args, session)).await??,
    }
    Ok(())
}

async fn provision(args: Provision, session: &Session) -> Outcome {
    let Provision { names, dir, root, role, topics, valid_for, brokers } = args;
    let role = match role {
        NodeRole::Both => kafkacrypto::Role::Both,
        NodeRole::Writer => kafkacrypto::Role::Writer,
        NodeRole::Reader => kafkacrypto::Role::Reader,
    };
    let spec = NodeSpec { role, topics, valid_for, brokers };
    names.iter().try_for_each(|name| spec.check(&dir, name))?;
    let root = root.map_or_else(|| Root::of_folder(&dir), Root::open)?;
    for name in names {
        let node = Node::open(root.provision(&dir, &name, &spec)?)?;
        output::print(format!("{name} {}\n", node.fingerprint())).await?;
        session.console.note(format_args!("made the node {}", dir.join(name).display()));
    }
    Ok(())
}

async fn serve(Serve { duration, target }: Serve, session: &Session) -> Outcome {
    let Session { console, signals, .. } = session;
    let (address, encryption) =
        target.backend.settings(&target.stream, &Side::of(Role::Producer))?;
    let stream = encryption.open(address)?.with_connect_timeout(target.backend.connect_timeout);
    let server = signals.unless_stopped(Server::start(&encryption, &stream)).await??;
    console.note(format_args!("serving the keys of `{}`", server.roots().join("`, `")));
    match duration {
        Some(duration) => _ = tokio::time::timeout(duration, signals.stopped()).await,
        None => signals.stopped().await,
    }
    console.note(format_args!("answered {}", counted(server.answered(), "request")));
    Ok(())
}

async fn revoke(args: Revoke, session: &Session) -> Outcome {
    let root = Root::open(&args.root)?;
    let cluster = args.backend.writing(args.cluster.as_deref().unwrap_or_default())?;
    let action = format!("shut out the node {} for good", args.revoked.display());
    session.console.confirm(args.yes, action).await?;
    let key = root.revoke(&args.revoked, &cluster).await?;
    session.console.note(format_args!(
        "revoked {key}; it keeps the keys that it has, so restart the writers for new ones"
    ));
    Ok(())
}
