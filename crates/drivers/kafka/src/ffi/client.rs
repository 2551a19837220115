//! A librdkafka client, its settings, and the callbacks that its own threads make.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{mem, ptr, thread};

use ackline_core::Time;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::answers::Answers;
use super::{
    Code, Failure, IS_CHECKED_SERIES, Outcome, Owned, Reason, Reports, c_string, slice, sys, text,
};

/// What a client is made with. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Settings {
    /// librdkafka's properties. A later one wins.
    pub properties: Vec<(String, String)>,
    pub token: Option<Token>,
    /// The SASL extensions that go with the token, as names and values in turn.
    pub extensions: Vec<String>,
}

/// Where an OAUTHBEARER token comes from.
#[derive(Clone)]
pub enum Token {
    Fixed(String),
    File(PathBuf),
}

/// The lifetime that a token is given. librdkafka asks for the next shortly before it ends.
const TOKEN_LIFETIME_MS: i64 = 30_000;

const LOG: &str = "ackline_kafka::librdkafka";

/// What a client is for.
pub enum Role {
    Admin,
    Consumer,
    /// With the function that takes delivery reports, on a thread of librdkafka's.
    Producer(Box<dyn Fn(Reports<'_>) + Send + Sync>),
}

/// A connection to a cluster.
pub struct Client(Option<Handle>);

struct Handle {
    pointer: *mut sys::rd_kafka_t,
    /// What the callbacks see.
    context: Arc<Context>,
}

// SAFETY: librdkafka's clients may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: and from several at once.
unsafe impl Sync for Handle {}

struct Context {
    role: Role,
    token: Option<Token>,
    extensions: Vec<String>,
    /// Why a connection last failed. Only the log tells some causes.
    last_failure: Mutex<Option<String>>,
    /// Set once no broker can be reached, or one refuses us.
    trouble: watch::Sender<Option<Failure>>,
    answers: Answers,
}

struct Conf(Owned<sys::rd_kafka_conf_t>);

impl Conf {
    fn new() -> Self {
        // SAFETY: the new object is ours.
        Self(unsafe { Owned::made(sys::rd_kafka_conf_new(), sys::rd_kafka_conf_destroy) })
    }

    fn set(&mut self, name: &str, value: &str) -> Outcome<()> {
        use sys::rd_kafka_conf_res_t::{RD_KAFKA_CONF_OK, RD_KAFKA_CONF_UNKNOWN};
        let (key, secret, mut reason) = (c_string(name)?, c_string(value)?, Reason::new());
        // SAFETY: the strings are copied.
        let result = unsafe {
            sys::rd_kafka_conf_set(
                self.0.ptr(),
                key.as_ptr(),
                secret.as_ptr(),
                reason.ptr(),
                Reason::SIZE,
            )
        };
        // A reason may quote the value, or one item of it.
        let reason = reason.text();
        match result {
            RD_KAFKA_CONF_OK => Ok(()),
            RD_KAFKA_CONF_UNKNOWN => Err(Failure::new(Code::NoEnt, reason)),
            _ if reason.starts_with("Invalid value") || reason.starts_with("Unsupported value") => {
                Err(Failure::new(Code::InvalidArgument, "librdkafka does not know this value"))
            }
            _ => Err(Failure::new(Code::InvalidArgument, reason.trim_end().replace(value, "…"))),
        }
    }
}

/// Whether librdkafka takes this property. An unknown name is [`Code::NoEnt`].
pub fn check_setting(name: &str, value: &str) -> Outcome<()> {
    Conf::new().set(name, value)
}

unsafe extern "C" {
    fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
}

/// OpenSSL would otherwise free its tables as the process exits, under clients that still run.
fn keep_openssl_until_exit() {
    const OPENSSL_INIT_NO_ATEXIT: u64 = 0x0008_0000;
    static ONCE: Once = Once::new();
    // SAFETY: the settings may be null.
    ONCE.call_once(|| _ = unsafe { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, ptr::null()) });
}

impl Client {
    /// Starts a client, which connects in the background.
    pub fn new(role: Role, settings: Settings) -> Outcome<Arc<Self>> {
        keep_openssl_until_exit();
        let mut conf = Conf::new();
        for (name, value) in &settings.properties {
            conf.set(name, value)?;
        }
        let (kind, mut events) = match role {
            Role::Admin => (sys::rd_kafka_type_t::RD_KAFKA_PRODUCER, 0),
            Role::Producer(_) => (sys::rd_kafka_type_t::RD_KAFKA_PRODUCER, sys::RD_KAFKA_EVENT_DR),
            Role::Consumer => {
                (sys::rd_kafka_type_t::RD_KAFKA_CONSUMER, sys::RD_KAFKA_EVENT_REBALANCE)
            }
        };
        events |= sys::RD_KAFKA_EVENT_ERROR;
        let context = Arc::new(Context {
            role,
            token: settings.token,
            extensions: settings.extensions,
            last_failure: Mutex::default(),
            trouble: watch::Sender::default(),
            answers: Answers::default(),
        });
        let mut reason = Reason::new();
        // SAFETY: the context outlives the client, which on success takes the configuration.
        unsafe {
            let raw = conf.0.ptr();
            let opaque: *mut c_void = Arc::as_ptr(&context).cast_mut().cast();
            sys::rd_kafka_conf_set_opaque(raw, opaque);
            context.answers.watch(raw)?;
            sys::rd_kafka_conf_set_events(raw, events);
            sys::rd_kafka_conf_set_log_cb(raw, Some(on_log));
            sys::rd_kafka_conf_set_background_event_cb(raw, Some(on_event));
            if context.token.is_some() {
                sys::rd_kafka_conf_set_oauthbearer_token_refresh_cb(raw, Some(on_token_due));
            }
            let pointer = sys::rd_kafka_new(kind, raw, reason.ptr(), Reason::SIZE);
            if pointer.is_null() {
                return Err(Failure::new(Code::InvalidArgument, reason.text()));
            }
            mem::forget(conf);
            let queue = |queue| Owned::made(queue, sys::rd_kafka_queue_destroy);
            sys::rd_kafka_queue_forward(
                queue(sys::rd_kafka_queue_get_main(pointer)).ptr(),
                queue(sys::rd_kafka_queue_get_background(pointer)).ptr(),
            );
            Ok(Arc::new(Self(Some(Handle { pointer, context }))))
        }
    }

    fn handle(&self) -> &Handle {
        self.0.as_ref().expect("taken only on drop")
    }

    pub(super) fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.handle().pointer
    }

    pub(super) fn has_group(&self) -> bool {
        // SAFETY: the queue is null without a group, and otherwise a new reference.
        unsafe {
            Owned::new(sys::rd_kafka_queue_get_consumer(self.ptr()), sys::rd_kafka_queue_destroy)
                .is_some()
        }
    }

    /// Tells each time that no broker can be reached, or that one refuses us.
    pub fn trouble(&self) -> watch::Receiver<Option<Failure>> {
        self.handle().context.trouble.subscribe()
    }

    /// How many answers about topics and leaders have come. Each is counted before it takes effect.
    pub fn metadata_answers(&self) -> u64 {
        self.handle().context.answers.metadata.load(SeqCst)
    }

    /// The bytes of all answers to fetches, but for those too small to have held much.
    pub fn fetched_bytes(&self) -> u64 {
        self.handle().context.answers.fetched_bytes.load(SeqCst)
    }

    /// Changes `fetch.max.bytes` for later fetches. librdkafka has no call for that, and documents a
    /// running client's settings as read-only, so it is done only on the series that was checked.
    pub fn limit_fetches(&self, bytes: u64) {
        let Ok(value) = c_string(&bytes.to_string()) else { return };
        if *IS_CHECKED_SERIES {
            // SAFETY: in that series the call stores one aligned `int` and sets a bit that is set
            // already. A broker's thread reads the `int` once for each request, and either value will do.
            unsafe {
                let (conf, name) = (sys::rd_kafka_conf(self.ptr()).cast_mut(), c"fetch.max.bytes");
                let mut reason = Reason::new();
                sys::rd_kafka_conf_set(
                    conf,
                    name.as_ptr(),
                    value.as_ptr(),
                    reason.ptr(),
                    Reason::SIZE,
                );
            }
        }
    }

    /// Why a connection last failed.
    pub fn last_failure(&self) -> Option<String> {
        self.handle().context.last_failure.lock().clone()
    }

    /// The name of each topic, or of just this one, with whether each partition has a leader. It blocks.
    pub(super) fn metadata(
        &self,
        only: Option<&Topic>,
        timeout: Duration,
    ) -> Outcome<Vec<(String, Vec<bool>)>> {
        let (topic, mut found) = (only.map_or(ptr::null_mut(), Topic::ptr), ptr::null());
        let (all, timeout) = (only.is_none().into(), timeout.as_millis() as c_int);
        // SAFETY: the answer is read only on success, and before it is freed.
        unsafe {
            Failure::check(sys::rd_kafka_metadata(self.ptr(), all, topic, &mut found, timeout))?;
            let topics = slice((*found).topics, (*found).topic_cnt as usize).unwrap_or_default();
            let topics = topics.iter().map(|topic| {
                let mut led = vec![false; topic.partition_cnt as usize];
                for partition in slice(topic.partitions, led.len()).unwrap_or_default() {
                    if let Some(led) = led.get_mut(partition.id as usize) {
                        *led = partition.leader >= 0;
                    }
                }
                (text(topic.topic), led)
            });
            let topics = topics.collect();
            sys::rd_kafka_metadata_destroy(found);
            Ok(topics)
        }
    }

    /// The name of every topic. It blocks.
    pub fn topic_names(&self, timeout: Duration) -> Outcome<Vec<String>> {
        Ok(self.metadata(None, timeout)?.into_iter().map(|(name, _)| name).collect())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Destroying waits for librdkafka's threads, one of which may be in a slow name look-up.
        let handle = self.0.take();
        let _ = thread::Builder::new().name("ackline-kafka".into()).spawn(move || drop(handle));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: everything that belongs to the client held it, and so is gone.
        unsafe {
            sys::rd_kafka_destroy_flags(self.pointer, sys::RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
        }
    }
}

/// A client's handle on a topic. Making one starts the look-up of its leaders.
pub(super) struct Topic {
    handle: Owned<sys::rd_kafka_topic_t>,
    _client: Arc<Client>,
}

impl Topic {
    pub fn new(client: &Arc<Client>, name: &str) -> Outcome<Self> {
        let name = c_string(name)?;
        // SAFETY: the name is copied, and the handle is ours.
        unsafe {
            let handle = sys::rd_kafka_topic_new(client.ptr(), name.as_ptr(), ptr::null_mut());
            let handle = Owned::new(handle, sys::rd_kafka_topic_destroy).ok_or_else(|| {
                Failure::new(Code::InvalidArgument, "librdkafka refuses the topic's options")
            })?;
            Ok(Self { handle, _client: client.clone() })
        }
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_topic_t {
        self.handle.ptr()
    }
}

unsafe extern "C" fn on_log(
    client: *const sys::rd_kafka_t,
    level: c_int,
    facility: *const c_char,
    line: *const c_char,
) {
    // SAFETY: both are C strings.
    let (facility, line) = unsafe { (text(facility), text(line)) };
    // Failed connections and requests reach the user as errors, if they matter.
    let routine = ["CONFWARN", "FAIL", "ERROR", "FATAL", "TERMINATE", "REQTMOUT", "GETPID"];
    if level > 4 || routine.contains(&facility.as_str()) {
        tracing::debug!(target: LOG, "{facility}: {line}");
    } else {
        tracing::warn!(target: LOG, "{facility}: {line}");
    }
    if facility == "FAIL" && level < 7 && !client.is_null() {
        // SAFETY: the opaque pointer is the client's context.
        let context = unsafe { &*sys::rd_kafka_opaque(client).cast::<Context>() };
        *context.last_failure.lock() = Some(line);
    }
}

unsafe extern "C" fn on_token_due(
    client: *mut sys::rd_kafka_t,
    _: *const c_char,
    context: *mut c_void,
) {
    // SAFETY: the opaque pointer is the client's context.
    unsafe { (*context.cast::<Context>()).refresh_token(client) }
}

unsafe extern "C" fn on_event(
    _: *mut sys::rd_kafka_t,
    event: *mut sys::rd_kafka_event_t,
    context: *mut c_void,
) {
    // SAFETY: the opaque pointer is the client's context, and the event is ours.
    unsafe {
        let context = &*context.cast::<Context>();
        let event = Owned::made(event, sys::rd_kafka_event_destroy);
        match (sys::rd_kafka_event_type(event.ptr()), &context.role) {
            (sys::RD_KAFKA_EVENT_DR, Role::Producer(report)) => report(Reports::new(&event)),
            (sys::RD_KAFKA_EVENT_ERROR, _) => {
                let detail = || text(sys::rd_kafka_event_error_string(event.ptr()));
                let code = sys::rd_kafka_event_error(event.ptr());
                if let Err(failure) = Failure::check_with(code, detail) {
                    context.note(failure);
                }
            }
            _ => {}
        }
    }
}

impl Context {
    fn note(&self, mut failure: Failure) {
        match failure.code {
            Code::AllBrokersDown => {
                failure.text = self.last_failure.lock().clone().unwrap_or(failure.text);
            }
            Code::Authentication | Code::SSL => {}
            _ => return,
        }
        // A refusal is followed at once by word that all brokers are down, which says less.
        self.trouble.send_modify(|trouble| match trouble {
            Some(earlier) if failure.text.contains(&earlier.text) => {}
            _ => *trouble = Some(failure),
        });
    }

    /// # Safety
    /// `client` is this context's.
    unsafe fn refresh_token(&self, client: *mut sys::rd_kafka_t) {
        let token = match &self.token {
            None => return,
            Some(Token::Fixed(token)) => Ok(token.clone()),
            Some(Token::File(path)) => std::fs::read_to_string(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
        };
        let set = |token: String| {
            let token = CString::new(token.trim()).unwrap_or_default();
            let extensions: Vec<_> = self.extensions.iter().flat_map(|x| c_string(x)).collect();
            let mut extensions: Vec<_> = extensions.iter().map(|item| item.as_ptr()).collect();
            // SAFETY: the strings are copied.
            let code = unsafe {
                sys::rd_kafka_oauthbearer_set_token(
                    client,
                    token.as_ptr(),
                    Time::now().millis() + TOKEN_LIFETIME_MS,
                    c"ackline".as_ptr(),
                    extensions.as_mut_ptr(),
                    extensions.len(),
                    Reason::new().ptr(),
                    Reason::SIZE,
                )
            };
            let malformed = "the token or its extensions are malformed";
            Failure::check(code).ok().filter(|()| !token.is_empty()).ok_or(malformed.to_owned())
        };
        if let Err(reason) = token.and_then(set) {
            let reason = CString::new(reason).unwrap_or_default();
            // SAFETY: the string is copied.
            unsafe { sys::rd_kafka_oauthbearer_set_token_failure(client, reason.as_ptr()) };
        }
    }
}
