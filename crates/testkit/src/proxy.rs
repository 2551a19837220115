//! A TCP proxy on loopback that injects network faults between a client and a test's server.
//!
//! It runs on threads of its own, so it works in blocking tests and under paused time alike.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Forwards connections to one server until it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    address: SocketAddr,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    upstream: Option<SocketAddr>,
    links: Vec<Arc<Link>>,
    refusing: bool,
    frozen: bool,
    closed: bool,
    delay: Duration,
    /// The request whose reply is to be dropped holds these bytes.
    marker: Option<Vec<u8>>,
    connections: usize,
    dropped_replies: usize,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    /// The marked request was passed on here.
    doomed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

/// How long a connection stays open after the first byte of a dropped reply. HTTP/2 answers with flow
/// control frames before the server has acted, and closing at once would cancel the call.
const SWALLOW: Duration = Duration::from_millis(300);

impl Proxy {
    /// Listens on a free port and forwards to `upstream`, such as `127.0.0.1:9092`.
    ///
    /// # Panics
    /// If `upstream` is not a loopback address with a port.
    pub fn start(upstream: &str) -> Self {
        let proxy = Self::unconnected();
        proxy.forward_to(upstream);
        proxy
    }

    /// Listens, but refuses until [`forward_to`](Self::forward_to): for a server that must know the
    /// proxy's address before it starts, or to hold a port at which nothing answers.
    pub fn unconnected() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let address = listener.local_addr().expect("a bound listener has an address");
        let shared = Arc::new(Shared::default());
        let accepting = shared.clone();
        thread::spawn(move || accepting.accept(&listener));
        Self { shared, address }
    }

    /// Sends new connections to `upstream`.
    ///
    /// # Panics
    /// If `upstream` is not a loopback address with a port.
    pub fn forward_to(&self, upstream: &str) {
        let upstream: SocketAddr = upstream.parse().expect("an address such as 127.0.0.1:9092");
        assert!(upstream.ip().is_loopback(), "{upstream} is not on loopback");
        self.shared.update(|state| state.upstream = Some(upstream));
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every open connection. New ones still work.
    pub fn cut(&self) {
        self.shared.update(State::cut);
    }

    /// An outage: closes every open connection, and each new one at once, until [`heal`](Self::heal).
    pub fn refuse(&self) {
        self.shared.update(|state| {
            state.refusing = true;
            state.cut();
        });
    }

    /// Holds all bytes in both directions, with connections left open, until [`heal`](Self::heal).
    /// What was held then arrives, even if its sender has given up.
    pub fn freeze(&self) {
        self.shared.update(|state| state.frozen = true);
    }

    /// Holds each chunk for this long, in each direction, until [`heal`](Self::heal).
    pub fn delay(&self, delay: Duration) {
        self.shared.update(|state| state.delay = delay);
    }

    /// Passes on the next request that holds `marker` (any request, if it is empty), then discards what
    /// the server answers and closes that connection: the server has acted, and the client cannot know.
    pub fn drop_reply_to(&self, marker: impl Into<Vec<u8>>) {
        self.shared.update(|state| state.marker = Some(marker.into()));
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.shared.update(|state| {
            (state.refusing, state.frozen, state.delay, state.marker) =
                (false, false, Duration::ZERO, None);
        });
    }

    /// How many connections clients have made, refused ones included.
    pub fn connections(&self) -> usize {
        self.shared.state.lock().connections
    }

    /// How many replies were dropped, so that a test can assert that its fault happened.
    pub fn dropped_replies(&self) -> usize {
        self.shared.state.lock().dropped_replies
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.update(|state| {
            (state.closed, state.frozen) = (true, false);
            state.cut();
        });
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn cut(&mut self) {
        self.links.drain(..).for_each(|link| link.close());
    }
}

impl Link {
    fn close(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten() {
            let mut state = self.state.lock();
            if state.closed {
                return;
            }
            state.connections += 1;
            let Some(upstream) = state.upstream.filter(|_| !state.refusing) else { continue };
            let Ok(server) = TcpStream::connect_timeout(&upstream, Duration::from_secs(1)) else {
                continue;
            };
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            let link = Arc::new(Link { client, server, doomed: AtomicBool::new(false) });
            state.links.push(link.clone());
            for direction in [Direction::Request, Direction::Reply] {
                let (shared, link) = (self.clone(), link.clone());
                thread::spawn(move || {
                    if shared.pump(&link, direction).is_err() || direction == Direction::Reply {
                        link.close();
                        shared.state.lock().links.retain(|other| !Arc::ptr_eq(other, &link));
                    }
                });
            }
        }
    }

    fn pump(&self, link: &Link, direction: Direction) -> io::Result<()> {
        let (mut from, mut to) = match direction {
            Direction::Request => (&link.client, &link.server),
            Direction::Reply => (&link.server, &link.client),
        };
        let mut buffer = vec![0; 256 << 10];
        // The end of the previous chunk, since a marker may span two.
        let mut window = Vec::new();
        loop {
            let count = from.read(&mut buffer)?;
            let chunk = &buffer[..count];
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.frozen);
            if chunk.is_empty() {
                return to.shutdown(Shutdown::Write);
            }
            if direction == Direction::Reply && link.doomed.load(Relaxed) {
                state.dropped_replies += 1;
                drop(state);
                thread::sleep(SWALLOW);
                return Ok(());
            }
            if let Some(marker) = state.marker.as_ref().filter(|_| direction == Direction::Request)
            {
                window.extend_from_slice(chunk);
                if marker.is_empty() || window.windows(marker.len()).any(|bytes| bytes == marker) {
                    state.marker = None;
                    link.doomed.store(true, Relaxed);
                    window.clear();
                } else {
                    window.drain(..window.len().saturating_sub(marker.len()));
                }
            }
            let delay = state.delay;
            drop(state);
            thread::sleep(delay);
            to.write_all(chunk)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Instant;

    use super::*;

    /// A proxy in front of an echo server that reports each byte it gets.
    fn echo() -> (Proxy, mpsc::Receiver<u8>) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Proxy::start(&listener.local_addr().unwrap().to_string());
        let (report, seen) = mpsc::channel();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let report = report.clone();
                thread::spawn(move || {
                    let mut byte = [0];
                    while stream.read_exact(&mut byte).is_ok() && report.send(byte[0]).is_ok() {
                        let _ = stream.write_all(&byte);
                    }
                });
            }
        });
        (proxy, seen)
    }

    fn connect(proxy: &Proxy) -> TcpStream {
        let stream = TcpStream::connect(proxy.address()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream
    }

    fn ask(mut stream: &TcpStream, byte: u8) -> Option<u8> {
        let mut reply = [0];
        stream
            .write_all(&[byte])
            .and_then(|()| stream.read_exact(&mut reply))
            .ok()
            .map(|()| reply[0])
    }

    #[test]
    fn a_cut_ends_old_connections_and_an_outage_new_ones_too() {
        let (proxy, _seen) = echo();
        let first = connect(&proxy);
        assert_eq!(ask(&first, 1), Some(1));
        proxy.cut();
        assert_eq!(ask(&first, 2), None);
        assert_eq!(ask(&connect(&proxy), 3), Some(3));
        proxy.refuse();
        assert_eq!(ask(&connect(&proxy), 4), None);
        proxy.heal();
        assert_eq!(ask(&connect(&proxy), 5), Some(5));
        assert_eq!(proxy.connections(), 4);
    }

    #[test]
    fn frozen_bytes_arrive_after_the_thaw() {
        let (proxy, seen) = echo();
        proxy.freeze();
        connect(&proxy).write_all(&[7]).unwrap();
        assert!(seen.recv_timeout(Duration::from_millis(200)).is_err());
        proxy.heal();
        assert_eq!(seen.recv_timeout(Duration::from_secs(30)), Ok(7));
    }

    #[test]
    fn a_delay_holds_both_directions() {
        let (proxy, _seen) = echo();
        proxy.delay(Duration::from_millis(50));
        let start = Instant::now();
        assert_eq!(ask(&connect(&proxy), 1), Some(1));
        assert!(start.elapsed() >= Duration::from_millis(100));
    }

    #[test]
    fn the_server_acts_on_a_request_whose_reply_is_dropped() {
        let (proxy, seen) = echo();
        let stream = connect(&proxy);
        proxy.drop_reply_to([1, 2]);
        assert_eq!(ask(&stream, 1), Some(1));
        assert_eq!(ask(&stream, 2), None);
        assert_eq!(seen.try_iter().collect::<Vec<_>>(), [1, 2]);
        assert_eq!(proxy.dropped_replies(), 1);
        assert_eq!(ask(&connect(&proxy), 2), Some(2));
    }
}
