//! Queues with rules, and a delayed exchange, under the same weather as the plain ones.
//!
//! No message is ever for two queues, so each has one fate and the broker's counters must add up to
//! the clients'. `topology` picks the queues, `stage` runs the broker, `peers` speaks AMQP, `books`
//! checks each delivery, `probes` looks at a broker at rest, and `play` picks what happens.

mod books;
mod peers;
mod play;
mod probes;
mod scripts;
mod stage;
mod topology;

use super::run;
use super::scenario::Climate;

#[test]
fn every_message_is_delivered_once_or_counted_as_dropped_and_none_is_early_or_late() {
    run(play::play, Climate::Calm, 0..12);
}

#[test]
fn rules_hold_for_messages_that_are_on_disk() {
    run(play::play, Climate::Pressure, 0..12);
}

#[test]
fn dead_letters_delays_and_delivery_counts_survive_restarts_and_power_cuts() {
    run(play::play, Climate::Restarts, 0..12);
}

#[test]
fn a_failing_disk_loses_no_message_on_its_way_between_queues() {
    run(play::play, Climate::Faults, 0..12);
}
