//! Checks every delivery for loss, duplication, order and damage.
//!
//! A [`Checker`] belongs to one consumer. It checks content and order, and sums up what arrived as
//! runs of consecutive messages. The [`Ledger`] joins the runs of all consumers, which finds what
//! came twice or never. A queue's only consumer has one run for each publisher, so it does not
//! touch the ledger until the end.

mod checker;
mod envelope;
mod faults;
mod ledger;
mod rule;
mod seen;
#[cfg(test)]
mod tests;

pub use checker::Checker;
pub use envelope::same;
pub use faults::Faults;
pub use ledger::{Findings, Ledger};
pub use seen::Seen;
