//! Wakers that tell a shard's task which socket is ready, so that a socket needs no task of its own.
//!
//! glommio calls them on the shard's own thread, from its reactor.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Wake, Waker};

#[derive(Default)]
struct Woken {
    slots: Vec<u32>,
    task: Option<Waker>,
}

thread_local! {
    static WOKEN: RefCell<Woken> = RefCell::default();
}

struct SocketWaker(u32);

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        WOKEN.with_borrow_mut(|woken| woken.slots.push(self.0));
        wake_task();
    }
}

pub fn for_socket(slot: u32) -> Waker {
    Arc::new(SocketWaker(slot)).into()
}

pub fn set_task(task: &Waker) {
    WOKEN.with_borrow_mut(|woken| woken.task = Some(task.clone()));
}

pub fn wake_task() {
    WOKEN.with_borrow(|woken| woken.task.as_ref().map(Waker::wake_by_ref));
}

/// Calls `each` with the slot of every socket that was woken since the last call.
pub fn drain(each: impl FnMut(u32)) {
    WOKEN.with_borrow_mut(|woken| woken.slots.drain(..).for_each(each));
}
