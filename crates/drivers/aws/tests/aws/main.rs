//! SQS and SNS, on the emulator or in a user's own account, and against canned replies.

mod account;
mod admin;
mod boto3;
mod conformance;
mod identity;
mod interop;
mod leases;
mod outages;
mod replies;
mod responder;
