//! The tests that values must pass. A problem is worded as the Erlang term that RabbitMQ prints.

use crate::amqp::Value;
use crate::routing::{TEN_YEARS_MS, show};

pub type Checked<T> = Result<T, String>;

pub fn integer(value: Value<'_>) -> Checked<i64> {
    value.as_i64().ok_or_else(|| format!("\"expected integer, got {}\"", value.type_name()))
}

pub fn count(value: Value<'_>) -> Checked<u64> {
    let integer = integer(value)?;
    integer.try_into().map_err(|_| format!("{{value_negative,{integer}}}"))
}

pub fn not_zero(count: u64) -> Checked<u64> {
    if count == 0 { Err("{value_zero,0}".into()) } else { Ok(count) }
}

pub fn duration_ms(value: Value<'_>) -> Checked<u64> {
    match count(value)? {
        ms @ ..=TEN_YEARS_MS => Ok(ms),
        ms => Err(format!("{{value_too_large,{ms}}}")),
    }
}

/// Anything but an integer leaves the default in force, and is no error.
pub fn timeout_ms(value: Value<'_>) -> Option<u64> {
    value.as_i64().map(|ms| ms.clamp(0, TEN_YEARS_MS as i64) as u64)
}

/// A positive number and a unit, such as `7D`.
pub fn age_ms(text: &[u8]) -> Option<u64> {
    const DAY: u64 = 24 * 3600;
    let (unit, digits) = text.split_last()?;
    let seconds = match unit {
        b'Y' => 365 * DAY,
        b'M' => 30 * DAY,
        b'D' => DAY,
        b'h' => 3600,
        b'm' => 60,
        b's' => 1,
        _ => return None,
    };
    let count = digits.iter().try_fold(0u64, |count, digit| {
        Some(count.saturating_mul(10).saturating_add(char::from(*digit).to_digit(10)?.into()))
    })?;
    (count > 0).then(|| count.saturating_mul(seconds * 1000))
}

pub fn priority(value: Value<'_>) -> Checked<u8> {
    let count = count(value)?;
    count.try_into().map_err(|_| format!("{{max_value_exceeded,{count}}}"))
}

pub fn flag(value: Value<'_>) -> Checked<bool> {
    value.as_bool().ok_or_else(|| unacceptable(value))
}

pub fn text(value: Value<'_>) -> Checked<&[u8]> {
    value.as_bytes().ok_or_else(|| unacceptable(value))
}

/// RabbitMQ takes a longer one, though no exchange can have it and no delivery can carry it.
pub fn short_text(value: Value<'_>) -> Checked<&[u8]> {
    match text(value)? {
        text if text.len() > 255 => Err("\"longer than 255 bytes\"".into()),
        text => Ok(text),
    }
}

pub fn exchange_name(value: Value<'_>) -> Checked<&str> {
    str::from_utf8(short_text(value)?).map_err(|_| "\"not UTF-8\"".into())
}

/// What the word stands for among `choices`.
pub fn choice<T: Copy>(value: Value<'_>, choices: &[(&str, T)], problem: &str) -> Checked<T> {
    let word = text(value)?;
    let chosen = choices.iter().find(|choice| choice.0.as_bytes() == word);
    chosen.map(|choice| choice.1).ok_or_else(|| problem.into())
}

pub fn unsupported(what: &str, value: Value<'_>) -> String {
    format!("\"unsupported queue {what} '{}'\"", show(value))
}

fn unacceptable(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", value.type_name())
}
