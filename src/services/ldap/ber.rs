//! As much of LDAP's encoding as it takes to start TLS, and to vet replies before `ldap3` sees them.

const MOST_DEPTH: usize = 16;

/// From RFC 4511: the request, and the tags and result code of its answer.
pub const START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";
const EXTENDED_RESPONSE: u8 = 0x78;
const SUCCESS: &[u8] = b"\0";
const CONSTRUCTED: u8 = 0x20;

/// Splits off the BER element that `bytes` begin with, if it is whole: its tag and its content.
fn take_element<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (&[tag, first], mut rest) = bytes.split_first_chunk()?;
    let len = match usize::from(first) {
        short @ ..0x80 => short,
        long => (rest.split_off(..long - 0x80)?.iter())
            .fold(0_usize, |len, &byte| len.saturating_mul(256).saturating_add(byte.into())),
    };
    let content = rest.split_off(..len)?;
    *bytes = rest;
    Some((tag, content))
}

fn is_sound(mut elements: &[u8], depth_left: usize) -> bool {
    while let Some((tag, content)) = take_element(&mut elements) {
        if tag & CONSTRUCTED != 0 && (depth_left == 0 || !is_sound(content, depth_left - 1)) {
            return false;
        }
    }
    elements.is_empty()
}

/// `None` if the reply is malformed.
pub fn agrees_to_tls(mut reply: &[u8]) -> Option<bool> {
    let (_, mut message) = take_element(&mut reply)?;
    let (_id, (tag, mut response)) = (take_element(&mut message)?, take_element(&mut message)?);
    Some(tag == EXTENDED_RESPONSE && take_element(&mut response)?.1 == SUCCESS)
}

/// How many of these bytes are whole replies, or `None` if one of those is unsound.
pub fn whole_replies_len(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    while take_element(&mut rest).is_some() {}
    let len = bytes.len() - rest.len();
    is_sound(&bytes[..len], MOST_DEPTH).then_some(len)
}
