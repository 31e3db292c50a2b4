//! Searching a name with a bounded amount of work, and saying how much it took.
//!
//! Work is counted in *steps* of the engine, each some nanoseconds. The engine itself counts only
//! backtracks, so an expression is allowed the fewer of them the more it can do between two.

use std::sync::Once;

use fancy_regex::{Assertion, BytesMode, Expr, Regex, RegexBuilder};

const MOST_COMPILED_BYTES: usize = 1 << 20;
/// The engine's own limit is for each part of an expression.
const MOST_UNROLLED_ITEMS: usize = 16_384;
const LONGEST_NAME: usize = 255;

const MOST_STEPS: usize = 1 << 20;
const MOST_BACKTRACKS: usize = 20_000;
/// This leaves a backtrack for each byte of a name.
const LONGEST_STRIDE: usize = MOST_STEPS / (LONGEST_NAME + 1);
/// Enough for nearly every search, which is then known to have been cheap.
const FEW_BACKTRACKS: usize = 16;
/// For each part that the engine hands to an automaton.
const HANDOVER_STEPS: usize = 16;

pub struct Search {
    /// What every name that matches begins with.
    pub prefix: Box<[u8]>,
    quick: Regex,
    /// For when `quick` runs out of backtracks. Absent if it needs none.
    thorough: Option<Regex>,
    stride: usize,
    gave_up: Once,
}

impl Search {
    pub fn new(expression: &str) -> Result<Self, String> {
        let tree = Expr::parse_tree(expression).map_err(|error| error.to_string())?;
        // Each call is compiled as a copy of its group, so a few bytes could ask for any amount.
        if tree.contains_subroutines {
            return Err("calls of groups are not supported".into());
        }
        if unrolled_items(&tree.expr) > MOST_UNROLLED_ITEMS {
            return Err(format!("its repeats come to more than {MOST_UNROLLED_ITEMS} items"));
        }
        let backtracks = needs_backtracking(&tree.expr);
        let stride = if backtracks { HANDOVER_STEPS + stride(&tree.expr, false) } else { 1 };
        if stride > LONGEST_STRIDE {
            return Err("its lookaround or backreferences would take too long to match".into());
        }
        let build = |backtracks| {
            RegexBuilder::new(expression)
                .bytes_mode(BytesMode::Ascii)
                .delegate_size_limit(MOST_COMPILED_BYTES)
                .delegate_dfa_size_limit(MOST_COMPILED_BYTES)
                .backtrack_limit(backtracks)
                .build()
                .map_err(|error| error.to_string())
        };
        let most = MOST_BACKTRACKS.min(MOST_STEPS / stride);
        Ok(Self {
            prefix: prefix(&tree.expr),
            quick: build(if backtracks { FEW_BACKTRACKS } else { most })?,
            thorough: backtracks.then(|| build(most)).transpose()?,
            stride,
            gave_up: Once::new(),
        })
    }

    /// Adds about the most that it can have taken to `steps`. Giving up counts as no match.
    pub fn is_match(&self, name: &[u8], steps: &mut usize) -> bool {
        *steps += (FEW_BACKTRACKS + name.len()) * self.stride;
        let found = self.quick.is_match(name).ok().or_else(|| {
            *steps += MOST_STEPS.min(MOST_BACKTRACKS * self.stride);
            self.thorough.as_ref()?.is_match(name).ok()
        });
        found.unwrap_or_else(|| {
            self.gave_up.call_once(|| {
                let (pattern, name) = (self.quick.as_str(), String::from_utf8_lossy(name));
                tracing::warn!(
                    ?pattern,
                    ?name,
                    "a pattern backtracks too much, and so is no match"
                );
            });
            false
        })
    }
}

/// Whether it has anything that an automaton cannot do.
fn needs_backtracking(expr: &Expr) -> bool {
    expr.has_descendant_or_self(|part| match part {
        Expr::Assertion(assertion) => {
            !matches!(assertion, Assertion::StartText | Assertion::EndText)
        }
        Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } => false,
        Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) | Expr::Repeat { .. } => false,
        _ => true,
    })
}

/// The most steps between two backtracks. An optional round of a repeat is paid for by the
/// backtrack that undoes it, except within an `atomic` part, which is never undone.
fn stride(expr: &Expr, atomic: bool) -> usize {
    let parts = |atomic| expr.children_iter().map(move |part| stride(part, atomic));
    let sum = |atomic| parts(atomic).fold(0, usize::saturating_add);
    let steps = match *expr {
        Expr::LookAround(..) | Expr::AtomicGroup(_) | Expr::Absent(_) => {
            sum(true).saturating_add(HANDOVER_STEPS)
        }
        Expr::Repeat { lo, hi, .. } => {
            sum(atomic).saturating_mul(if atomic { hi.min(LONGEST_NAME) } else { 1 }.max(lo))
        }
        Expr::Alt(_) => parts(atomic).max().unwrap_or(0),
        _ => sum(atomic).max(1),
    };
    // An automaton reads a name once.
    if needs_backtracking(expr) { steps.min(MOST_STEPS) } else { steps.min(LONGEST_NAME) }
}

/// The size of the expression with its counted repeats written out.
fn unrolled_items(expr: &Expr) -> usize {
    let times = match *expr {
        Expr::Repeat { lo, hi: usize::MAX, .. } => lo,
        Expr::Repeat { lo, hi, .. } => lo.max(hi),
        _ => 1,
    };
    let items = expr.children_iter().map(unrolled_items).fold(0, usize::saturating_add);
    items.saturating_mul(times.max(1)).saturating_add(1)
}

fn prefix(expr: &Expr) -> Box<[u8]> {
    let Expr::Concat(parts) = expr else { return Box::default() };
    let [Expr::Assertion(Assertion::StartText), rest @ ..] = &parts[..] else {
        return Box::default();
    };
    // The tree does not tell the byte `\xD0` from the character.
    let literals = rest.iter().map_while(|part| match part {
        Expr::Literal { val, casei: false } if val.is_ascii() => Some(val.bytes()),
        _ => None,
    });
    literals.flatten().collect()
}
