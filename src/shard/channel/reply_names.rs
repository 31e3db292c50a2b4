//! The names of the hidden queues that direct replies pass through.

use crate::catalog::{REPLY_PREFIX, generate_name};

/// The length of what [`generate_name`] appends.
const RANDOM_LEN: usize = 22;

/// Nobody can guess it, and no client can declare it, since it begins with `amq.`.
pub fn new_reply_name() -> String {
    generate_name(REPLY_PREFIX)
}

/// Whether it has the form of such a name. Its requester may be gone.
pub fn is_reply_name(name: &[u8]) -> bool {
    name.strip_prefix(REPLY_PREFIX.as_bytes()).is_some_and(|random| random.len() == RANDOM_LEN)
}
