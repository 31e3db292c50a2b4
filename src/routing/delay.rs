//! The delay that a message asks of a delayed-message exchange.

use crate::amqp::{Table, Value};

/// The longest that RabbitMQ lets anything wait.
pub const TEN_YEARS_MS: u64 = 315_360_000_000;

/// A positive `x-delay`: an integer, the digits of one, or a float without its fraction.
pub fn delay_ms(headers: Table<'_>) -> Option<u64> {
    let ms = match headers.get(b"x-delay")? {
        Value::LongStr(text) | Value::Binary(text) => parse_integer(text)?,
        number => number.as_i64().or_else(|| Some(number.as_f64()? as i64))?,
    };
    (ms > 0).then(|| TEN_YEARS_MS.min(ms as u64))
}

/// An optional sign and digits. One that is too long to hold becomes the nearest that is not.
pub(super) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let append =
        |sum: i64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    let valid = !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    valid.then(|| sign * digits.iter().fold(0, append))
}
