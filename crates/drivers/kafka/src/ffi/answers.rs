//! Watching the answers to a client's requests, on librdkafka's own threads.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::sys::{self, rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR};
use super::{Failure, Outcome};

const NAME: *const c_char = c"ackline".as_ptr();

const FETCH: i16 = 1;
const METADATA: i16 = 3;
const OFFSET_FOR_LEADER_EPOCH: i16 = 23;

/// Far longer than a dropped broker's thread takes to let go of its partitions.
const STAND_BACK: Duration = Duration::from_millis(100);

thread_local! {
    static IS_MAIN: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(super) struct Answers {
    pub metadata: AtomicU64,
    pub fetched_bytes: AtomicU64,
    /// A check of an offset has failed since the main thread last stood back.
    check_failed: AtomicBool,
}

impl Answers {
    /// # Safety
    /// `conf` is live, and `self` outlives the client that is made of it.
    pub unsafe fn watch(&self, conf: *mut sys::rd_kafka_conf_t) -> Outcome<()> {
        let this = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: as the caller promises.
        Failure::check(unsafe {
            sys::rd_kafka_conf_interceptor_add_on_new(conf, NAME, Some(on_new), this)
        })
    }

    /// Keeps librdkafka 2.16 from a deadlock, which is its issue 5476.
    ///
    /// When it drops a broker, as it does with all of them in an outage, that broker's thread fails
    /// its requests, and then locks the client and each partition. The main thread, woken by a failed
    /// check of an offset, locks the partition and then the client. Both threads pass here first, so
    /// the main one can let the other finish.
    fn keep_apart(&self) {
        if !IS_MAIN.get() {
            return self.check_failed.store(true, SeqCst);
        }
        while self.check_failed.swap(false, SeqCst) {
            thread::sleep(STAND_BACK);
        }
    }
}

unsafe extern "C" fn on_new(
    client: *mut sys::rd_kafka_t,
    _conf: *const sys::rd_kafka_conf_t,
    answers: *mut c_void,
    _reason: *mut c_char,
    _reason_size: usize,
) -> sys::rd_kafka_resp_err_t {
    // SAFETY: this is the one place where librdkafka lets an interceptor be added.
    unsafe {
        match sys::rd_kafka_interceptor_add_on_thread_start(client, NAME, Some(on_start), answers) {
            NO_ERROR => sys::rd_kafka_interceptor_add_on_response_received(
                client,
                NAME,
                Some(on_answer),
                answers,
            ),
            error => error,
        }
    }
}

unsafe extern "C" fn on_start(
    _client: *mut sys::rd_kafka_t,
    kind: sys::rd_kafka_thread_type_t,
    _name: *const c_char,
    _answers: *mut c_void,
) -> sys::rd_kafka_resp_err_t {
    IS_MAIN.set(kind == sys::rd_kafka_thread_type_t::RD_KAFKA_THREAD_MAIN);
    NO_ERROR
}

unsafe extern "C" fn on_answer(
    _client: *mut sys::rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker: i32,
    request: i16,
    _version: i16,
    _correlation: i32,
    size: usize,
    _round_trip: i64,
    error: sys::rd_kafka_resp_err_t,
    answers: *mut c_void,
) -> sys::rd_kafka_resp_err_t {
    // SAFETY: the opaque pointer is the one that `watch` gave.
    let answers = unsafe { &*answers.cast::<Answers>() };
    match request {
        METADATA if size > 0 => _ = answers.metadata.fetch_add(1, SeqCst),
        // An idle reader's empty answers would pass for messages that do not grow.
        FETCH if size >= 16 << 10 => _ = answers.fetched_bytes.fetch_add(size as u64, SeqCst),
        OFFSET_FOR_LEADER_EPOCH if error != NO_ERROR => answers.keep_apart(),
        _ => {}
    }
    NO_ERROR
}
