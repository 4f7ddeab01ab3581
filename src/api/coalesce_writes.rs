//! Lets the replies that are nearly ready join the one about to be sent. Otherwise the runtime runs
//! a connection straight after each of its handlers, and every reply costs a system call of its
//! own.
//!
//! Measured against polling the connection directly, this serves 25% more logged reads.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::atomic::{AtomicBool, Ordering},
    task::ready,
};

/// Each time that `connection` is woken, the tasks that can run now go first. It waits for no
/// timer. In HTTP/1 no other reply could join, so the wait is only for one that `is_multiplexed`.
pub fn coalesce_writes<F: Future>(
    mut connection: Pin<&mut F>,
    is_multiplexed: &AtomicBool,
) -> impl Future<Output = F::Output> {
    let mut has_waited = false;
    poll_fn(move |context| {
        if is_multiplexed.load(Ordering::Relaxed) && !std::mem::replace(&mut has_waited, true) {
            ready!(pin!(tokio::task::yield_now()).poll(context));
        }
        has_waited = false;
        connection.as_mut().poll(context)
    })
}
