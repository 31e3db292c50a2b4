//! Sessions that wait for the directory, and those from whose users it has withdrawn rights.

use super::Hub;
use crate::auth::{Credentials, DirectoryAnswer, Identity};
use crate::ids::ConnectionId;
use crate::protocol::common::Inquiry;

/// The session that waits for the directory.
pub struct Inquirer {
    slot: u32,
    connection: ConnectionId,
}

/// Must not block. The answer comes through [`Hub::directory_answered`].
pub type AskDirectory = Box<dyn Fn(Inquirer, Credentials)>;

impl Hub {
    pub fn set_directory(&mut self, ask: AskDirectory) {
        self.directory = Some(ask);
    }

    /// Passes on the login that a paused session waits for, if it does.
    pub(super) fn inquire(&mut self, slot: u32) {
        let peer = self.sessions[slot as usize].session.peer_mut();
        if let Some(ask) = &self.directory
            && let Some(credentials) = peer.take_inquiry()
        {
            ask(Inquirer { slot, connection: peer.connection }, credentials);
        }
    }

    pub fn directory_answered(&mut self, to: Inquirer, answer: DirectoryAnswer) {
        let entry = self.sessions.get_mut(to.slot as usize);
        if let Some(entry) = entry.filter(|it| it.session.peer().connection == to.connection) {
            entry.session.peer_mut().inquiry = Some(Inquiry::Answered(answer).into());
            entry.list_retry(to.slot, &mut self.retries);
        }
    }

    /// Closes the connections of users who have lost rights in the directory.
    pub fn dismiss_withdrawn(&mut self) {
        (0..self.session_slots()).for_each(|slot| self.dismiss_if_withdrawn(slot));
    }

    pub(super) fn dismiss_if_withdrawn(&mut self, slot: u32) {
        let session = self.session(slot).map(|found| found.0).filter(|session| session.is_open());
        if session.is_some_and(|it| it.peer().identity.iter().any(Identity::is_withdrawn)) {
            self.dismiss(slot, "the directory has withdrawn rights from this user");
        }
    }
}
