//! Polls a future again at once if it wakes itself, as an HTTP/1 connection does for each request
//! with a body. The runtime would take that for a sign of work to share, and wake another thread.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// After this many polls in a row, other tasks get their turn.
const MAX_POLLS: usize = 4;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// Passes a wake-up on to the task, unless the future is being polled.
#[derive(Default)]
struct Wakeups {
    task: AtomicWaker,
    state: AtomicU8,
}

impl Wake for Wakeups {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, Ordering::AcqRel) & POLLING == 0 {
            self.task.wake();
        }
    }
}

pub fn poll_in_place<F: Future>(mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
    let wakeups = Arc::new(Wakeups::default());
    let waker = Waker::from(Arc::clone(&wakeups));
    poll_fn(move |context| {
        wakeups.task.register(context.waker());
        for _ in 0..MAX_POLLS {
            wakeups.state.swap(POLLING, Ordering::AcqRel);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            let was_woken = wakeups.state.swap(0, Ordering::AcqRel) & WOKEN != 0;
            if poll.is_ready() || !was_woken {
                return poll;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn waking_itself(mut times: usize) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            if times == 0 {
                return Poll::Ready(());
            }
            times -= 1;
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }

    #[tokio::test]
    async fn a_future_that_wakes_itself_is_polled_again_but_cannot_keep_the_thread() {
        assert!(poll_in_place(pin!(waking_itself(MAX_POLLS - 1))).now_or_never().is_some());
        let mut restless = pin!(waking_itself(10 * MAX_POLLS));
        assert!(poll_in_place(restless.as_mut()).now_or_never().is_none());
        poll_in_place(restless).await;
    }

    #[tokio::test]
    async fn no_wakeup_from_another_thread_is_lost() {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        std::thread::spawn(move || (0..5000).try_for_each(|it| sender.blocking_send(it)));
        let counting = async {
            let mut count = 0;
            while receiver.recv().await.is_some() {
                count += 1;
            }
            count
        };
        assert_eq!(poll_in_place(pin!(counting)).await, 5000);
    }
}
