//! The engine spends no allocation on a single message.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use ackline::{RecordRef, Stream, WriterOptions};

use crate::group;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The runtime has one thread, so the count covers the engine's tasks as well as its callers.
#[tokio::test]
async fn submitting_reading_and_acking_allocate_by_the_batch() {
    const MESSAGES: usize = 100_000;
    let folder = tempfile::tempdir().unwrap();
    let stream = Stream::new(&format!("file://{}/s", folder.path().display())).unwrap();
    let before = ALLOCATIONS.get();

    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    for _ in 0..MESSAGES {
        writer.try_submit(RecordRef::new(&[b'x'; 200])).unwrap().unwrap();
    }
    writer.close().await.unwrap();
    let reader = stream.reader(group()).await.unwrap();
    while let Some(message) = reader.next().await.unwrap() {
        message.ack();
    }
    reader.close().await.unwrap();

    let allocations = ALLOCATIONS.get() - before;
    assert_eq!(reader.stats().acked, MESSAGES as u64);
    assert!(allocations < MESSAGES / 20, "{allocations}");
}
