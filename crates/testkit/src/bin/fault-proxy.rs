//! The fault proxy, for programs in other languages.
//!
//! It prints its address, and then takes a command a line until its input ends. It answers each
//! with the number of replies that it has dropped so far.

use std::{io::stdin, time::Duration};

use ackline_testkit::proxy::Proxy;

fn main() {
    let proxy = Proxy::unconnected();
    println!("{}", proxy.address());
    for line in stdin().lines().map_while(Result::ok) {
        match line.split_once(' ').unwrap_or((&line, "")) {
            ("forward", upstream) => proxy.forward_to(upstream),
            ("cut", _) => proxy.cut(),
            ("refuse", _) => proxy.refuse(),
            ("freeze", _) => proxy.freeze(),
            ("delay", ms) => proxy.delay(Duration::from_millis(ms.parse().expect("milliseconds"))),
            ("drop-reply", marker) => proxy.drop_reply_to(marker),
            ("heal", _) => proxy.heal(),
            (other, _) => panic!("no command is named {other}"),
        }
        println!("{}", proxy.dropped_replies());
    }
}
