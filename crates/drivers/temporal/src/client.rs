//! The calls on one workflow, and what their failures mean.

use std::{sync::Arc, time::Duration};

use ackline_core::{Bytes, Error, ErrorKind, Result};
use ackline_net::{Channel, Failure, Server};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request};
use uuid::Uuid;

use crate::{config::Config, page::Page, wire};

pub const PUBLISH: &str = "__temporal_workflow_stream_publish";
const POLL: &str = "__temporal_workflow_stream_poll";
const OFFSET: &str = "__temporal_workflow_stream_offset";

/// The first wait for a worker. It is short so that a missing one is named within any time limit.
const LEAST_PATIENCE: Duration = Duration::from_millis(2500);
/// The bounds on the wait for the server's one place for a query.
const SHORT_TURN: Duration = Duration::from_millis(5);
const LONG_TURN: Duration = Duration::from_millis(250);

macro_rules! method {
    ($name:literal) => {
        concat!("/temporal.api.workflowservice.v1.WorkflowService/", $name)
    };
}

/// What all clients of one address share.
pub struct Workflow {
    pub config: Config,
    /// How long a query waits. A worker that must first replay a long history gets ever more time.
    patience: Mutex<Duration>,
}

impl Workflow {
    pub fn new(config: Config) -> Self {
        Self { config, patience: Mutex::new(LEAST_PATIENCE) }
    }
}

pub struct Client {
    workflow: Arc<Workflow>,
    server: Server,
    channel: Mutex<Channel>,
}

impl Client {
    pub fn new(workflow: &Arc<Workflow>) -> Result<Self> {
        let server = Server::new(workflow.config.host.clone(), workflow.config.tls.as_ref())?;
        Ok(Self { workflow: workflow.clone(), channel: Mutex::new(Channel::new(&server)), server })
    }

    pub fn config(&self) -> &Config {
        &self.workflow.config
    }

    pub fn reconnect(&self) {
        *self.channel.lock() = Channel::new(&self.server);
    }

    /// The run that the address pins, or else the newest.
    pub async fn current(&self) -> Result<wire::Run> {
        let mut run = self.run(self.config().run.as_deref().unwrap_or_default()).await?;
        // Older servers leave it out.
        if run.first_run.is_empty() {
            run.first_run = self.start_of(run.id()).await?.first_run;
        }
        Ok(run)
    }

    pub async fn run(&self, run: &str) -> Result<wire::Run> {
        Ok(self.describe(run).await?.run)
    }

    async fn describe(&self, run: &str) -> Result<wire::DescribeResponse> {
        let (namespace, execution) = self.place(run);
        let request = wire::DescribeRequest { namespace, execution };
        let answer = self.call(method!("DescribeWorkflowExecution"), request).await;
        answer.map_err(|failure| self.explain(failure, run))
    }

    /// Some events of a run. A page counts the server's writes, so it may hold more than `size`.
    pub async fn history(
        &self,
        run: &str,
        page_size: i32,
        page_token: Bytes,
    ) -> Result<wire::HistoryResponse> {
        let (namespace, execution) = self.place(run);
        let request = wire::HistoryRequest { namespace, execution, page_size, page_token };
        let answer = self.call(method!("GetWorkflowExecutionHistory"), request).await;
        answer.map_err(|failure| self.explain(failure, run))
    }

    pub async fn start_of(&self, run: &str) -> Result<wire::Started> {
        let events = self.history(run, 1, Bytes::new()).await?.history.events;
        (events.into_iter().find_map(|event| event.started)).ok_or_else(|| {
            Error::new(ErrorKind::Other, format!("the history of run {run} has no start event"))
        })
    }

    /// Success means only that the server has stored the signal.
    pub async fn publish(&self, run: &str, argument: Vec<u8>) -> Result<()> {
        let (namespace, execution) = self.place(run);
        let request = wire::SignalRequest {
            namespace,
            execution,
            name: PUBLISH.to_owned(),
            input: wire::Payloads::json(argument),
            identity: "ackline".to_owned(),
            request_id: Uuid::new_v4().to_string(),
        };
        let Err(failure) = self.call::<_, ()>(method!("SignalWorkflowExecution"), request).await
        else {
            return Ok(());
        };
        let said = failure.error.message().to_lowercase();
        let refused = |kind| Error::new(kind, format!("the server refuses the batch: {said}"));
        Err(match failure.code() {
            Some(Code::NotFound) => {
                Error::new(ErrorKind::Transient, format!("run {run} has ended"))
            }
            Some(_) if said.contains("larger than max") || said.contains("size exceeds limit") => {
                refused(ErrorKind::TooLarge).remedy("Set `signal_limit` to the server's limit")
            }
            Some(_) if said.contains("limit for signal") => {
                refused(ErrorKind::Transient).remedy("The workflow must continue as new")
            }
            _ => self.explain(failure, run),
        })
    }

    /// The items of all topics from an offset on, or from the oldest kept if that is later. A poll
    /// for one topic would hide whether the offsets that it passes were truncated.
    pub async fn poll(&self, run: &str, offset: u64) -> Result<Page> {
        let argument = format!(r#"{{"topics":[],"from_offset":{offset}}}"#);
        let answer = self.query(run, POLL, Some(wire::Payloads::json(argument.into()))).await?;
        Page::parse(&answer).ok_or_else(not_a_stream)
    }

    /// The offset that the next item will get.
    pub async fn head(&self, run: &str) -> Result<u64> {
        serde_json::from_slice(&self.query(run, OFFSET, None).await?).map_err(|_| not_a_stream())
    }

    /// The answer reflects every signal that the server had stored before the call.
    async fn query(
        &self,
        run: &str,
        name: &str,
        arguments: Option<wire::Payloads>,
    ) -> Result<Bytes> {
        let (namespace, execution) = self.place(run);
        let query = wire::Query { name: name.to_owned(), arguments };
        let request = wire::QueryRequest { namespace, execution, query };
        let patience = (*self.workflow.patience.lock()).min(self.config().request_timeout);
        let began = Instant::now();
        let Ok(answer) = timeout(patience, self.in_turn(request, patience * 2)).await else {
            *self.workflow.patience.lock() = patience * 2;
            let error = self.silence(run).await;
            // These attempts are so long that the engine's own warning would take most of a minute.
            if patience == LEAST_PATIENCE * 2 && error.kind() == ErrorKind::Transient {
                tracing::warn!("{}: {}", self.config().address(), error.message());
            }
            return Err(error);
        };
        let failure = match answer {
            Ok(wire::QueryResponse { result: Some(result) }) => {
                *self.workflow.patience.lock() = (began.elapsed() * 4).max(LEAST_PATIENCE);
                let payload = result.list.into_iter().next().ok_or_else(not_a_stream)?;
                return if payload.json().is_some() { Ok(payload.data) } else { Err(encoded()) };
            }
            Ok(_) => return Err(self.silence(run).await),
            Err(failure) => failure,
        };
        let said = failure.error.message();
        Err(match failure.code() {
            Some(Code::InvalidArgument) if said.contains(name) => {
                no_handler(said.contains(OFFSET), name)
            }
            Some(Code::InvalidArgument) => Error::new(
                ErrorKind::Other,
                format!("the worker cannot answer for run {run}: {said}"),
            ),
            Some(Code::FailedPrecondition) if said.contains("closed before") => {
                Error::new(ErrorKind::Other, format!("run {run} ended before any worker ran it"))
            }
            Some(Code::FailedPrecondition | Code::DeadlineExceeded) => self.silence(run).await,
            _ => self.explain(failure, run),
        })
    }

    /// While a workflow's task is pending, the server holds one query for it and keeps no queue of
    /// others. To be turned away is thus no failure, but part of the wait for the worker.
    async fn in_turn(
        &self,
        request: wire::QueryRequest,
        limit: Duration,
    ) -> Result<wire::QueryResponse, Failure> {
        let began = Instant::now();
        loop {
            match self.call_for(method!("QueryWorkflow"), request.clone(), limit).await {
                Err(failure) if failure.error.message().contains("query buffer") => {
                    sleep((began.elapsed() / 2).clamp(SHORT_TURN, LONG_TURN)).await;
                }
                answer => return answer,
            }
        }
    }

    /// Why a query got no answer. The server's own silence is the error of the call made here.
    async fn silence(&self, run: &str) -> Error {
        let wire::DescribeResponse { run, pending_task } = match self.describe(run).await {
            Ok(described) => described,
            Err(error) => return error,
        };
        let failed = |text: String| Error::new(ErrorKind::Transient, text).in_doubt();
        match pending_task {
            _ if run.status_name() == "paused" => {
                failed("the workflow is paused".into()).remedy("Unpause it")
            }
            Some(task) if task.attempt > 1 => failed(format!(
                "the workflow's task has failed or timed out {} times, so no worker answers for it",
                task.attempt - 1
            ))
            .remedy(format!(
                "Check the workers of task queue `{}`, and their logs",
                run.task_queue
            )),
            _ => failed(format!("no worker answers on task queue `{}`", run.task_queue)).remedy(
                "Start one: the stream lives in the workflow's worker, even once the workflow has \
                 closed",
            ),
        }
    }

    fn explain(&self, failure: Failure, run: &str) -> Error {
        let Config { namespace, workflow, .. } = self.config();
        let said = failure.error.message();
        match failure.code() {
            // Not `NotFound`, which would pass for a workflow that has yet to start.
            Some(Code::NotFound) if said.starts_with("Namespace ") => {
                Error::usage(format!("the server has no namespace `{namespace}`"))
                    .remedy("Write temporal://HOST:7233/NAMESPACE/WORKFLOW-ID")
            }
            Some(Code::NotFound) if run.is_empty() => Error::new(
                ErrorKind::NotFound,
                format!("there is no workflow `{workflow}` in namespace `{namespace}`"),
            )
            .remedy("Check the workflow id, or start the workflow first"),
            Some(Code::NotFound) => {
                Error::new(ErrorKind::NotFound, format!("workflow `{workflow}` has no run {run}"))
                    .remedy(
                        "Check the run id. A closed run is deleted after the namespace's retention",
                    )
            }
            Some(Code::Unauthenticated | Code::PermissionDenied) => failure
                .error
                .context("the server refuses access")
                .remedy("Give an API key for this namespace, with `api_key` or TEMPORAL_API_KEY"),
            // No message is at fault, so none may become a dead letter for it.
            Some(Code::InvalidArgument) => Error::usage(format!("the server says: {said}")),
            _ => failure.error,
        }
    }

    fn place(&self, run: &str) -> (String, wire::Execution) {
        let Config { namespace, workflow, .. } = self.config();
        (namespace.clone(), wire::Execution { workflow: workflow.clone(), run: run.to_owned() })
    }

    async fn call<M, R>(&self, method: &'static str, message: M) -> Result<R, Failure>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        self.call_for(method, message, self.config().request_timeout).await
    }

    async fn call_for<M, R>(
        &self,
        method: &'static str,
        message: M,
        limit: Duration,
    ) -> Result<R, Failure>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        let mut request = Request::new(message);
        if let Some(bearer) = &self.config().bearer {
            request.metadata_mut().insert("authorization", bearer.clone());
        }
        // Temporal Cloud routes by it.
        if let Ok(namespace) = self.config().namespace.parse() {
            request.metadata_mut().insert("temporal-namespace", namespace);
        }
        let channel = self.channel.lock().clone();
        channel.unary(method, request, limit).await
    }
}

/// A worker that lacks a query names it, and lists those that it has.
fn no_handler(mentions_offset: bool, wanted: &str) -> Error {
    if mentions_offset && wanted == POLL {
        return Error::unsupported("the workflow's stream cannot be polled by a query")
            .remedy("Run its worker on temporalio 1.35 or newer");
    }
    Error::unsupported("the workflow hosts no stream")
        .remedy("Its `@workflow.init` must make a `WorkflowStream`")
}

fn not_a_stream() -> Error {
    Error::new(ErrorKind::Other, "the workflow's answer is not that of a workflow stream")
}

fn encoded() -> Error {
    Error::unsupported("a payload codec hides the workflow's stream")
        .remedy("Leave it off for this workflow, and encrypt the messages with a key file")
}
