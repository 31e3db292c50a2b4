use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

type Headers = Vec<(Vec<u8>, Vec<u8>)>;
type Owned = (Vec<u8>, Headers, Vec<u8>);

/// The frames in input that arrives `step` bytes at a time.
fn read(input: &[u8], step: usize, version: Version) -> Result<Vec<Owned>, Malformed> {
    let (mut framer, mut frames) = (Framer::new(version, 1 << 20), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        match framer.cut(&input[start..end])? {
            Cut::Frame(frame, len) => {
                let headers = frame.headers().map(|(name, value)| (name.into(), value.into()));
                frames.push((frame.command.into(), headers.collect(), frame.body.into()));
                start += len;
            }
            Cut::Beats(len) => start += len,
            Cut::Partial(_) if end == input.len() => return Ok(frames),
            Cut::Partial(_) => end = input.len().min(end.saturating_add(step)),
        }
    }
}

fn written(headers: &Headers, body: &[u8], version: Version) -> Vec<u8> {
    let mut out = Vec::new();
    let writer = FrameWriter::new("SEND", version, &mut out);
    headers.iter().fold(writer, |writer, (name, value)| writer.header(name, value)).finish(body);
    out
}

fn first_value(input: &str, version: Version) -> String {
    let frames = read(input.as_bytes(), usize::MAX, version).unwrap();
    String::from_utf8(frames[0].1[0].1.clone()).unwrap()
}

#[test]
fn each_version_reads_headers_its_own_way() {
    let send = "SEND\r\nk: a\\c:\\\\\\n\r\n\r\n\0";
    assert_eq!(first_value(send, Version::V1_0), "a\\c:\\\\\\n");
    assert_eq!(first_value(send, Version::V1_1), " a::\\\n");
    assert_eq!(first_value("CONNECT\npasscode:a\\tb\n\n\0", Version::V1_2), "a\\tb");
}

#[test]
fn the_highest_common_version_is_chosen() {
    assert_eq!(Version::negotiate(b"1.0, 1.1,2.0"), Some(Version::V1_1));
    assert_eq!(Version::negotiate(b"1.2,1.0"), Some(Version::V1_2));
    assert_eq!(Version::negotiate(b"1.3,"), None);
}

#[test]
fn the_first_content_length_counts() {
    let input = b"SEND\ncontent-length:3\ncontent-length:x\n\na\0b\0";
    assert_eq!(read(input, 1, Version::V1_2).unwrap()[0].2, b"a\0b");
}

#[test]
fn what_is_not_stomp_is_refused_with_its_cause() {
    let long_line = format!("SEND\na:{}", "x".repeat(MAX_HEAD_BYTES));
    let many = format!("SEND\n{}", "a:\n".repeat(MAX_HEADERS + 1));
    // A byte at a time, this would take minutes if any of it were scanned again.
    let endless = format!("SEND\n\n{}", "x".repeat((1 << 20) + 1));
    for (input, why) in [
        (&*long_line, Malformed::HeadTooLarge),
        (&many, Malformed::TooManyHeaders),
        (&endless, Malformed::BodyTooLarge(1 << 20)),
        ("SEND\ncontent-length:1048577\n\n", Malformed::BodyTooLarge(1 << 20)),
        ("SEND\ncontent-length:-1\n", Malformed::BadLength),
        ("SEND\ncontent-length:1\n\nab", Malformed::WrongLength),
        ("SEND\na:b\n\0", Malformed::EndsInHead),
        ("SEND\nab\n", Malformed::NoColon),
        ("SEND\na:\\t\n\n\0", Malformed::UndefinedEscape(b't')),
        ("SEND\na:\\\n\n\0", Malformed::UndefinedEscape(b'\n')),
    ] {
        for step in [1, usize::MAX] {
            assert_eq!(read(input.as_bytes(), step, Version::V1_2), Err(why));
        }
    }
}

fn text(alphabet: &'static [u8]) -> impl Strategy<Value = Vec<u8>> {
    vec(select(alphabet), 0..8)
}

fn headers(alphabet: &'static [u8]) -> impl Strategy<Value = Headers> {
    vec((text(alphabet), text(alphabet)), 0..5)
}

fn version() -> impl Strategy<Value = Version> {
    select(&[Version::V1_0, Version::V1_1, Version::V1_2][..])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(61613),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn frames_come_back_as_written_however_they_arrive(
        frames in vec((headers(b"acn \\:\r\n\xff"), text(b"a\0\n")), 0..4),
        step in 1..40_usize,
    ) {
        let encode = |(headers, body): &(Headers, Vec<u8>)| written(headers, body, Version::V1_2);
        let input: Vec<u8> = frames.iter().flat_map(encode).collect();
        let without_length = |(_, mut headers, body): Owned| {
            headers.retain(|header| header.0 != b"content-length");
            (headers, body)
        };
        let found = read(&input, step, Version::V1_2).unwrap();
        prop_assert_eq!(found.into_iter().map(without_length).collect::<Vec<_>>(), frames);
    }

    #[test]
    fn no_header_adds_a_line_or_a_frame(headers in headers(b"a\\:\r\n\0"), version in version()) {
        let bytes = written(&headers, b"", version);
        let count = |wanted| bytes.iter().filter(|&&byte| byte == wanted).count();
        prop_assert_eq!([count(b'\n'), count(b'\r'), count(0)], [headers.len() + 3, 0, 1]);
        prop_assert_eq!(read(&bytes, 3, version).unwrap()[0].1.len(), headers.len());
    }

    #[test]
    fn any_input_means_the_same_in_any_pieces(
        words in vec(select(&["A", "a:", "\n", "\n\n", "\r", "\0", "\\", "content-length:", "2"][..]), 0..24),
        step in 1..5_usize,
        version in version(),
    ) {
        let input = words.concat().into_bytes();
        prop_assert_eq!(read(&input, step, version), read(&input, usize::MAX, version));
    }
}
