//! The comparison as a Markdown table, with notes.

use super::figures::{self, Cell, Row};
use super::results::{Measure, Results, Run, distinct, product_of};

const NOTHING: &str = "–";

pub fn render(results: &Results) -> String {
    let (products, rows) = (results.products(), figures::rows(results));
    let mut head = vec![("Scenario".into(), "---"), ("Measure".into(), "---")];
    head.extend(products.iter().map(|product| (escape(product), "--:")));
    head.extend(products.iter().skip(1).map(|peer| (format!("× {}", escape(peer)), "--:")));
    head.push(("A confirm means".into(), "---"));
    let (titles, rules): (Vec<_>, Vec<_>) =
        head.into_iter().map(|(title, rule)| (title, rule.to_owned())).unzip();

    let lines = [titles, rules].into_iter().chain(rows.iter().map(columns));
    let table = String::from_iter(lines.map(|columns| format!("| {} |\n", columns.join(" | "))));
    let key = "Each figure is a median, ± half the range of its runs. Below it are the broker's CPU \
        time per delivery and its peak anonymous memory. × is how many times better the first \
        broker is.";
    let mut paragraphs = vec![key.to_owned()];
    paragraphs.extend(figures::footnotes(&rows));
    paragraphs.push(escape(&setting(results)));
    let troubles = distinct(results.runs.iter().flat_map(troubles));
    paragraphs.extend((!troubles.is_empty()).then(|| troubles.join("\n")));
    format!("{table}\n{}\n", paragraphs.join("\n\n"))
}

fn columns(row: &Row<'_>) -> Vec<String> {
    let label = format!("`{}`", row.case.label.replace('|', "\\|"));
    let mut columns = vec![label, escape(&row.measure.name())];
    columns.extend(row.cells.iter().map(|cell| figure(row, cell)));
    let ratios = row.cells.iter().skip(1).map(|cell| row.ratio(cell));
    columns.extend(ratios.map(|ratio| ratio.map_or(NOTHING.into(), |it| format!("**{it}**"))));
    columns.push(confirms(row));
    columns
}

fn figure(row: &Row<'_>, cell: &Cell<'_>) -> String {
    let trouble = cell.trouble().map(|trouble| format!("**{trouble}**"));
    let Some(value) = cell.value() else { return trouble.unwrap_or(NOTHING.into()) };
    let cpu = cell.median_at("/broker/cpu_ns_per_delivery").map(figures::time);
    let cpu = cpu
        .filter(|_| matches!(row.measure, Measure::Deliveries | Measure::P99 | Measure::Lateness));
    let memory = cell.median_at("/broker/memory_peak/anonymous_bytes").map(figures::bytes);
    let setting = cell.broker.name.split_once('/').map(|(_, setting)| escape(setting));
    let details = join([cpu, memory, setting], " · ");
    let details = (!details.is_empty()).then(|| format!("<sub>{details}</sub>"));
    join([Some(join([Some(value), cell.spread()], " ")), details, trouble], "<br>")
}

fn join(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join(separator)
}

/// Products whose confirms mean the same share a line.
fn confirms(row: &Row<'_>) -> String {
    if !row.case.confirmed {
        return String::new();
    } else if !row.case.persistent {
        return "all: queued".into();
    }
    let brokers = || row.cells.iter().filter(|cell| cell.has_run()).map(|cell| cell.broker);
    let lines =
        distinct(brokers().map(|broker| broker.confirm_in(row.case))).into_iter().map(|meaning| {
            let alike = brokers().filter(|broker| broker.confirm_in(row.case) == meaning);
            let products = Vec::from_iter(alike.map(|broker| product_of(&broker.name)));
            escape(&format!("{}: {meaning}", products.join(", ")))
        });
    Vec::from_iter(lines).join("<br>")
}

/// The brokers' versions, and the machine.
fn setting(results: &Results) -> String {
    let versions = results.runs.iter().filter_map(|run| run.report()?["product"].as_str());
    let versions = distinct(versions).join(", ");
    let brokers = (!versions.is_empty()).then(|| format!("Brokers: {versions}."));
    join([brokers, Some(format!("Host: {}.", results.host))], " ")
}

fn troubles(run: &Run) -> impl Iterator<Item = String> {
    let trouble = run.trouble().map(|(kind, why)| format!("{kind}: {why}"));
    let noise = (!run.quiet).then(|| "began while a broker was still busy".to_owned());
    let line = |what| escape(&format!("{} on {} {what}", run.scenario, run.broker));
    trouble.into_iter().chain(noise).map(move |what| format!("- {}", line(what)))
}

/// Names and a broker's error texts stay text, on one line.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        escaped.extend("\\`*_[]<>|&~".contains(character).then_some('\\'));
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped
}
