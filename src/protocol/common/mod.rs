//! What the sessions of all protocols share, and the frame for those that have one channel.

mod admission;
mod conversation;
mod dialect;
mod extensions;
mod input;
mod login;
mod peer;
mod publishing;
mod pulse;
mod renditions;

pub use admission::Admission;
pub use conversation::Conversation;
pub use dialect::{Dialect, Spoken, Stop};
pub use extensions::{Extras, PSEUDO_QUEUE, Sender, refusal};
pub use login::Inquiry;
pub use peer::{Capabilities, Direction, Grant, Peer, SHUTDOWN_REASON, overdue};
pub use publishing::{Outgoing, check, publish_for};
pub use pulse::Pulse;
pub use renditions::{Rendered, Renditions, have_same_head};
