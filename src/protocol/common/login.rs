//! A connection's login, which may have to wait for the directory.

use super::Peer;
use crate::amqp::Fault;
use crate::auth::{Credentials, DirectoryAnswer, Login};
use crate::protocol::{Context, Pause};

pub enum Inquiry {
    /// For the hub to pass on.
    Wanted(Credentials),
    Sent,
    Answered(DirectoryAnswer),
}

impl Peer {
    /// After a pause, it must be called again with the same credentials.
    pub fn log_in(
        &mut self,
        credentials: &Credentials,
        cx: &Context<'_>,
    ) -> Result<Result<(), Fault>, Pause> {
        let (backends, unix_ms) = (&cx.config.auth_backends, cx.shard.clock().unix_ms);
        let login = Login { credentials, peer: self.address.ip(), backends, unix_ms };
        let outcome = match self.inquiry.take().map(|inquiry| *inquiry) {
            Some(Inquiry::Answered(answer)) => login.finish(cx.catalog, answer),
            Some(open) => return Err(self.await_directory(open)),
            None => match login.begin(cx.catalog).transpose() {
                Some(outcome) => outcome,
                None => return Err(self.await_directory(Inquiry::Wanted(credentials.clone()))),
            },
        };
        Ok(outcome.map(|identity| self.identity = Some(identity)))
    }

    fn await_directory(&mut self, inquiry: Inquiry) -> Pause {
        self.inquiry = Some(inquiry.into());
        Pause::Channel
    }

    /// What the directory is to be asked, once.
    #[inline]
    pub fn take_inquiry(&mut self) -> Option<Credentials> {
        let inquiry = self.inquiry.as_deref_mut()?;
        let Inquiry::Wanted(credentials) = inquiry else { return None };
        let credentials = credentials.clone();
        *inquiry = Inquiry::Sent;
        Some(credentials)
    }
}
