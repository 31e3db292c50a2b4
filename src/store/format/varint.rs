//! LEB128 integers, and cursors over the slices that hold them.

pub const MAX_BYTES: usize = 10;

#[inline]
pub fn len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn put(out: &mut &mut [u8], mut value: u64) {
    let bytes = std::mem::take(out);
    let mut at = 0;
    while value >= 0x80 {
        bytes[at] = value as u8 | 0x80;
        value >>= 7;
        at += 1;
    }
    bytes[at] = value as u8;
    *out = &mut bytes[at + 1..];
}

#[inline]
pub fn put_slice(out: &mut &mut [u8], slice: &[u8]) {
    let (front, rest) = std::mem::take(out).split_at_mut(slice.len());
    front.copy_from_slice(slice);
    *out = rest;
}

#[inline]
pub fn get<T: TryFrom<u64>>(input: &mut &[u8]) -> Option<T> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value.try_into().ok();
        }
    }
    None
}

/// The zigzag form of the step from one value to another, which is small in both directions.
#[inline]
pub fn step(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from) as i64;
    (difference << 1 ^ difference >> 63) as u64
}

#[inline]
pub fn after_step(from: u64, step: u64) -> u64 {
    from.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_and_steps_survive_at_every_width() {
        let values: Vec<u64> =
            (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]).collect();
        for &value in &values {
            let mut bytes = [0; MAX_BYTES];
            let mut out = &mut bytes[..];
            put(&mut out, value);
            assert_eq!(MAX_BYTES - out.len(), len(value));
            assert_eq!(get(&mut &bytes[..len(value)]), Some(value));
            assert_eq!(get::<u64>(&mut &bytes[..len(value) - 1]), None);
            assert!(values.iter().all(|&from| after_step(from, step(from, value)) == value));
        }
    }
}
