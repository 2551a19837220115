//! Safe handles over librdkafka's C interface. All of the crate's `unsafe` code is in this module.
//!
//! The `rdkafka` crate's own wrappers take one message at a time, and lack leader epochs, topic ids
//! and most calls about groups.
//!
//! Two rules hold throughout. Whatever librdkafka hands out is wrapped at once in an [`Owned`], or is
//! copied while its owner lives. Whatever belongs to a client holds that [`Client`] in a field declared
//! after it, so the client is destroyed last.

mod admin;
mod answers;
mod client;
mod consumer;
mod list;
mod message;
mod producer;
mod queue;

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;
use std::sync::LazyLock;

pub use admin::{Member, NewTopic, Offsets, TopicDescription};
pub use client::{Client, Role, Settings, Token, check_setting};
pub use consumer::{Consumer, GroupEvent};
pub use list::Entry;
pub use message::Message;
pub use producer::{Hash, Producer, Report, Reports};
use rdkafka::bindings as sys;
pub use rdkafka::types::RDKafkaErrorCode as Code;

/// Whether librdkafka is of the series whose source was checked for what its interface does not promise.
static IS_CHECKED_SERIES: LazyLock<bool> =
    // SAFETY: it returns a constant.
    LazyLock::new(|| unsafe { sys::rd_kafka_version() } >> 16 == 0x02_10);

/// An error as librdkafka reports it.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    pub text: String,
}

type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn new(code: Code, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    /// `Ok` for the code of success. An empty `detail` gives way to the code's own text.
    fn check_with(code: sys::rd_kafka_resp_err_t, detail: impl FnOnce() -> String) -> Outcome<()> {
        if code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Ok(());
        }
        let mut failure = Self::new(code.into(), detail());
        if failure.text.is_empty() {
            // SAFETY: every code has a static text.
            failure.text = unsafe { text(sys::rd_kafka_err2str(code)) };
        }
        Err(failure)
    }

    fn check(code: sys::rd_kafka_resp_err_t) -> Outcome<()> {
        Self::check_with(code, String::new)
    }

    /// # Safety
    /// `error` is null or valid.
    unsafe fn check_borrowed(error: *const sys::rd_kafka_error_t) -> Outcome<()> {
        // SAFETY: both calls accept null.
        unsafe {
            Self::check_with(sys::rd_kafka_error_code(error), || {
                text(sys::rd_kafka_error_string(error))
            })
        }
    }

    /// # Safety
    /// `error` is null, or ours to free.
    unsafe fn check_owned(error: *mut sys::rd_kafka_error_t) -> Outcome<()> {
        // SAFETY: as the caller promises.
        unsafe {
            Owned::new(error, sys::rd_kafka_error_destroy)
                .map_or(Ok(()), |error| Self::check_borrowed(error.ptr()))
        }
    }
}

/// An object of librdkafka's that is freed on drop.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

// SAFETY: no object of librdkafka's is tied to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: topics and queues lock inside, and other objects are changed only before they are shared.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or ours to free with `destroy`.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    /// For constructors that fail only on arguments that this crate never passes.
    ///
    /// # Safety
    /// As for [`Owned::new`].
    unsafe fn made(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Self {
        // SAFETY: as the caller promises.
        unsafe { Self::new(pointer, destroy) }.expect("librdkafka makes the object")
    }

    fn ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the constructor's promise.
        unsafe { (self.destroy)(self.ptr()) }
    }
}

/// A buffer into which a call writes why it failed.
struct Reason([c_char; Reason::SIZE]);

impl Reason {
    const SIZE: usize = 512;

    fn new() -> Self {
        Self([0; Self::SIZE])
    }

    fn ptr(&mut self) -> *mut c_char {
        self.0.as_mut_ptr()
    }

    fn text(&self) -> String {
        // SAFETY: the buffer starts zeroed, and librdkafka ends what it writes with a zero.
        unsafe { text(self.0.as_ptr()) }
    }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// # Safety
/// `pointer` is null, or points at `count` items that outlive `'a`.
unsafe fn slice<'a, T>(pointer: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: as the caller promises.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, count) })
}

fn c_string(text: &str) -> Outcome<CString> {
    CString::new(text).map_err(|_| Failure::new(Code::InvalidArgument, "a name holds a zero byte"))
}

/// Runs a call that blocks. A thread of its own, unlike one of tokio's, never delays a program's end.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(call()));
    receiver.await.expect("a call into librdkafka does not panic")
}
