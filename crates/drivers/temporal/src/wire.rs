//! The fields that the driver uses of the messages of `temporal.api.workflowservice.v1`.

use ackline_core::Bytes;
use prost::Message;

#[derive(Clone, Message)]
pub struct Payload {
    /// A map, which is a list of entries on the wire.
    #[prost(message, repeated, tag = "1")]
    pub metadata: Vec<Entry>,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

impl Payload {
    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.metadata.iter().rfind(|entry| entry.name == name).map(|entry| &*entry.value)
    }

    /// The text, if it is plain JSON.
    pub fn json(&self) -> Option<&[u8]> {
        (self.get(b"encoding")? == b"json/plain").then_some(&*self.data)
    }
}

#[derive(Clone, Message)]
pub struct Payloads {
    #[prost(message, repeated, tag = "1")]
    pub list: Vec<Payload>,
}

impl Payloads {
    pub fn json(text: Vec<u8>) -> Self {
        let metadata = vec![Entry { name: "encoding".into(), value: "json/plain".into() }];
        Self { list: vec![Payload { metadata, data: text.into() }] }
    }
}

#[derive(Clone, Message)]
pub struct Execution {
    #[prost(string, tag = "1")]
    pub workflow: String,
    /// Empty for the current run.
    #[prost(string, tag = "2")]
    pub run: String,
}

#[derive(Clone, Message)]
pub struct SignalRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(message, required, tag = "2")]
    pub execution: Execution,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(message, required, tag = "4")]
    pub input: Payloads,
    #[prost(string, tag = "5")]
    pub identity: String,
    #[prost(string, tag = "6")]
    pub request_id: String,
}

#[derive(Clone, Message)]
pub struct QueryRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(message, required, tag = "2")]
    pub execution: Execution,
    #[prost(message, required, tag = "3")]
    pub query: Query,
}

#[derive(Clone, Message)]
pub struct Query {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub arguments: Option<Payloads>,
}

#[derive(Clone, Message)]
pub struct QueryResponse {
    /// Missing if the server has rejected the query.
    #[prost(message, optional, tag = "1")]
    pub result: Option<Payloads>,
}

#[derive(Clone, Message)]
pub struct DescribeRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(message, required, tag = "2")]
    pub execution: Execution,
}

#[derive(Clone, Message)]
pub struct DescribeResponse {
    #[prost(message, required, tag = "2")]
    pub run: Run,
    #[prost(message, optional, tag = "5")]
    pub pending_task: Option<PendingTask>,
}

#[derive(Clone, Message)]
pub struct Run {
    #[prost(message, required, tag = "1")]
    pub execution: Execution,
    #[prost(int32, tag = "5")]
    pub status: i32,
    #[prost(uint64, tag = "6")]
    pub history_events: u64,
    #[prost(string, tag = "13")]
    pub task_queue: String,
    #[prost(uint64, tag = "15")]
    pub history_bytes: u64,
    /// The same for all runs of one workflow, reset ones included.
    #[prost(string, tag = "21")]
    pub first_run: String,
}

impl Run {
    pub fn id(&self) -> &str {
        &self.execution.run
    }

    pub fn is_closed(&self) -> bool {
        (2..=7).contains(&self.status)
    }

    pub fn status_name(&self) -> &'static str {
        match self.status {
            2 => "completed",
            3 => "failed",
            4 => "cancelled",
            5 => "terminated",
            6 => "continued as new",
            7 => "timed out",
            8 => "paused",
            _ => "running",
        }
    }
}

#[derive(Clone, Message)]
pub struct PendingTask {
    #[prost(int32, tag = "5")]
    pub attempt: i32,
}

#[derive(Clone, Message)]
pub struct HistoryRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(message, required, tag = "2")]
    pub execution: Execution,
    #[prost(int32, tag = "3")]
    pub page_size: i32,
    #[prost(bytes = "bytes", tag = "4")]
    pub page_token: Bytes,
}

#[derive(Clone, Message)]
pub struct HistoryResponse {
    #[prost(message, required, tag = "1")]
    pub history: History,
    #[prost(bytes = "bytes", tag = "3")]
    pub page_token: Bytes,
}

#[derive(Clone, Message)]
pub struct History {
    #[prost(message, repeated, tag = "1")]
    pub events: Vec<Event>,
}

#[derive(Clone, Message)]
pub struct Event {
    #[prost(int32, tag = "3")]
    pub kind: i32,
    #[prost(message, optional, tag = "6")]
    pub started: Option<Started>,
    #[prost(message, optional, tag = "26")]
    pub signaled: Option<Signaled>,
}

impl Event {
    pub const WORKFLOW_TASK_COMPLETED: i32 = 7;
}

#[derive(Clone, Message)]
pub struct Started {
    #[prost(message, required, tag = "6")]
    pub input: Payloads,
    #[prost(string, tag = "10")]
    pub previous_run: String,
    #[prost(int32, tag = "11")]
    pub initiator: i32,
    /// A reset copies this event, so in the new run this names another.
    #[prost(string, tag = "14")]
    pub original_run: String,
    #[prost(string, tag = "16")]
    pub first_run: String,
}

impl Started {
    pub const BY_RETRY: i32 = 2;
    pub const BY_CRON: i32 = 3;
}

#[derive(Clone, Message)]
pub struct Signaled {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub input: Payloads,
}
