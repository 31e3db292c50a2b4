//! What a panic does to the process.

use std::{panic, process, thread};

use crate::server::DIRECTORY_THREAD;

/// No thread may carry on without another, nor unwind through state that it would then store.
/// The directory's thread is the exception: `ldap3` panics on some malformed replies, and those
/// fail one lookup.
pub(super) fn make_fatal() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if thread::current().name() == Some(DIRECTORY_THREAD) {
            let (cause, at) = (info.payload_as_str(), info.location().map(ToString::to_string));
            tracing::warn!(cause, at, "gave up a lookup in the directory");
        } else {
            print(info);
            process::abort();
        }
    }));
}
