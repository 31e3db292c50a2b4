//! Respelling what PCRE and the engine read differently.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

const HORIZONTAL_SPACE: &str = r"\t\x20\xA0";
const VERTICAL_SPACE: &str = r"\n\x0B\f\r\x85";

/// A quotation, an escape or a class.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    let class = r"\[(?<negated>\^?)(?<members>\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*)\]";
    compile(&format!(r"\\Q(?<quoted>.*?)(?:\\E|$)|\\.|{class}"))
});

/// Within a class: a named set, a byte, or a range of bytes. Any other hyphen is just a byte.
static MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    let set = r"\[:\^?[a-z]+:\]|\\[dDsSwWhHvV]|\\[pP]\{[^}]*\}";
    let byte = r"\\x\{[[:xdigit:]]+\}|\\x[[:xdigit:]]{2}|\\[[:ascii:]]|\\?[^\\]";
    compile(&format!("(?<set>{set})|(?<first>{byte})(?:-(?<last>{byte}))?"))
});

fn compile(expression: &str) -> Regex {
    Regex::new(&format!("(?s-u){expression}")).expect("it is valid")
}

/// The expression that means to the engine what this one does to PCRE. What is invalid stays so.
pub fn translate(expression: &str) -> String {
    let translated = PART.replace_all(expression.as_bytes(), |part: &Captures<'_>| {
        if let Some(quoted) = part.name("quoted") {
            fancy_regex::escape(&text(quoted.as_bytes())).into_owned().into_bytes()
        } else if let Some(members) = part.name("members") {
            let members = MEMBER.replace_all(members.as_bytes(), member);
            [b"[", &part["negated"], &members[..], b"]"].concat()
        } else {
            escape(&part[0])
        }
    });
    text(&translated)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn escape(escape: &[u8]) -> Vec<u8> {
    match escape {
        br"\h" => format!("[{HORIZONTAL_SPACE}]").into(),
        br"\H" => format!("[^{HORIZONTAL_SPACE}]").into(),
        br"\v" => format!("[{VERTICAL_SPACE}]").into(),
        br"\V" => format!("[^{VERTICAL_SPACE}]").into(),
        [b'\\', literal @ (b'<' | b'>')] => vec![*literal],
        other => other.into(),
    }
}

/// Spells bytes by number, since the engine has operators within a class, and no characters beyond
/// ASCII.
fn member(member: &Captures<'_>) -> Vec<u8> {
    if let Some(set) = member.name("set") {
        return escape(set.as_bytes());
    }
    let ends = ["first", "last"].into_iter().filter_map(|end| member.name(end));
    let ends = ends.map(|end| match end.as_bytes() {
        [byte] | [b'\\', byte @ 0x80..=0xFF] => format!(r"\x{byte:02X}").into_bytes(),
        escaped => escaped.into(),
    });
    ends.collect::<Vec<_>>().join(&b'-')
}
