//! Waiting for shared state to change.

use tokio::{sync::Notify, time::Instant};

/// Waits until `check` gives something. Whoever changes what it looks at must call
/// `notify_waiters` afterwards. The waiter is made before the check, so no change is missed.
pub(crate) async fn until<T>(changed: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        let change = changed.notified();
        if let Some(found) = check() {
            return found;
        }
        change.await;
    }
}

/// Sleeps until `deadline`, or for ever.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// The instant `wait` from now. A wait too long to add, such as `Duration::MAX`, becomes decades.
pub(crate) fn after(wait: std::time::Duration) -> Instant {
    Instant::now() + wait.min(std::time::Duration::from_secs(1 << 30))
}
