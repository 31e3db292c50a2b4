//! From runs to the rows that the table and the chart both show.

use serde_json::Value;

use super::results::{Broker, Case, MISSED_RATE, Measure, Results, Run, distinct, product_of};

pub const SATURATED: &str = "†";
pub const REUSED: &str = "‡";

/// One measure of one scenario.
pub struct Row<'a> {
    pub case: &'a Case,
    pub measure: &'a Measure,
    /// One for each of [`Results::products`].
    pub cells: Vec<Cell<'a>>,
}

/// One broker's runs of a scenario.
pub struct Cell<'a> {
    pub broker: &'a Broker,
    measure: &'a Measure,
    runs: Vec<&'a Run>,
    pub figure: Option<Figure>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Figure {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (least, most, len) = (*values.first()?, *values.last()?, values.len());
        Some(Self { least, median: values[(len - 1) / 2].midpoint(values[len / 2]), most })
    }
}

/// A row for each measure of each scenario that has been run.
pub fn rows(results: &Results) -> Vec<Row<'_>> {
    let row = |case, measure| {
        let best = |product| {
            let settings = results.brokers.iter().filter(|it| product_of(&it.name) == product);
            let cells = settings.map(|broker| Cell::new(results, case, measure, broker));
            cells.reduce(|best, cell| if cell.merit() > best.merit() { cell } else { best })
        };
        Row { case, measure, cells: results.products().into_iter().filter_map(best).collect() }
    };
    let begun = |case: &&Case| results.runs.iter().any(|run| run.scenario == case.label);
    let cases = results.scenarios.iter().filter(begun);
    cases.flat_map(|case| case.measures.iter().map(move |measure| row(case, measure))).collect()
}

impl Row<'_> {
    /// How many times better the first product is than another.
    pub fn ratio(&self, other: &Cell<'_>) -> Option<String> {
        let (first, other) = (self.cells[0].figure?.median, other.figure?.median);
        let ratio = if self.measure.less_is_better() { other / first } else { first / other };
        (first > 0.0 && other > 0.0).then(|| format!("{}×", three_digits(ratio)))
    }
}

impl<'a> Cell<'a> {
    fn new(results: &'a Results, case: &Case, measure: &'a Measure, broker: &'a Broker) -> Self {
        let ours = |run: &&Run| run.scenario == case.label && run.broker == broker.name;
        let runs = Vec::from_iter(results.runs.iter().filter(ours));
        let figure = Figure::of(runs.iter().filter_map(|run| measure.read(run.report()?)));
        Self { broker, measure, runs, figure }
    }

    pub fn has_run(&self) -> bool {
        !self.runs.is_empty()
    }

    fn merit(&self) -> Option<f64> {
        self.figure.map(|it| if self.measure.less_is_better() { -it.median } else { it.median })
    }

    fn reports(&self) -> impl Iterator<Item = &'a Value> {
        self.runs.iter().filter_map(|run| run.report())
    }

    /// The median of another of the reports' numbers.
    pub fn median_at(&self, pointer: &str) -> Option<f64> {
        let values = self.reports().filter_map(|report| report.pointer(pointer)?.as_f64());
        Figure::of(values).map(|figure| figure.median)
    }

    /// The median, with any mark.
    pub fn value(&self) -> Option<String> {
        let mark = match self.measure {
            Measure::IdleMemory => self.runs.iter().any(|run| !run.fresh).then_some(REUSED),
            _ => self.reports().any(|it| it["generator"]["saturated"] == true).then_some(SATURATED),
        };
        Some(self.measure.show(self.figure?.median) + mark.unwrap_or_default())
    }

    /// Half the range, as a share of the median.
    pub fn spread(&self) -> Option<String> {
        let Figure { least, median, most } = self.figure?;
        (self.reports().count() > 1 && median > 0.0)
            .then(|| format!("±{:.0}%", (most - least) / median * 50.0))
    }

    /// Such as "1 of 3 timed out".
    pub fn trouble(&self) -> Option<String> {
        let kind = |run: &&Run| match run.report() {
            Some(report) => {
                (self.measure.churn(report)?["missed_rate"] == true).then_some(MISSED_RATE)
            }
            None => Some(run.trouble()?.0),
        };
        let kinds = Vec::from_iter(self.runs.iter().filter_map(kind));
        let counted = distinct(&kinds).into_iter().map(|kind| {
            match kinds.iter().filter(|other| *other == kind).count() {
                count if count == self.runs.len() => kind.to_string(),
                count => format!("{count} of {} {kind}", self.runs.len()),
            }
        });
        (!kinds.is_empty()).then(|| Vec::from_iter(counted).join(", "))
    }
}

impl Measure {
    fn read(&self, report: &Value) -> Option<f64> {
        match self {
            Self::Deliveries => report["delivery_rate"].as_f64(),
            Self::Publishes => report["publish_rate"].as_f64(),
            Self::P99 | Self::Lateness => report["latency"]["p99_us"].as_f64(),
            Self::Operations(_) => self.churn(report)?["rate"].as_f64(),
            Self::OperationP99(_) => self.churn(report)?["latency"]["p99_us"].as_f64(),
            Self::IdleMemory => report["broker"]["bytes_per_idle_connection"].as_f64(),
        }
    }

    /// The part of a report about this measure's churn operation.
    fn churn<'r>(&self, report: &'r Value) -> Option<&'r Value> {
        let (Self::Operations(name) | Self::OperationP99(name)) = self else { return None };
        report["churn"].as_array()?.iter().find(|churn| churn["operation"] == *name)
    }

    pub fn less_is_better(&self) -> bool {
        matches!(self, Self::P99 | Self::Lateness | Self::OperationP99(_) | Self::IdleMemory)
    }

    pub fn name(&self) -> String {
        match self {
            Self::Deliveries => "deliveries/s".into(),
            Self::Publishes => "publishes/s".into(),
            Self::P99 => "p99 latency".into(),
            Self::Lateness => "p99 lateness".into(),
            Self::Operations(name) => format!("{name} operations/s"),
            Self::OperationP99(name) => format!("{name} p99 latency"),
            Self::IdleMemory => "memory/connection".into(),
        }
    }

    fn show(&self, value: f64) -> String {
        match self {
            Self::P99 | Self::Lateness | Self::OperationP99(_) => time(value * 1e3),
            Self::IdleMemory => bytes(value),
            _ => scaled(value, 1e3, &["", "k", "M", "G"]),
        }
    }
}

/// One run's figures, or what went wrong.
pub fn describe(case: &Case, run: &Run) -> String {
    if let Some((kind, why)) = run.trouble() {
        return format!("{kind}: {why}");
    }
    let figures = case.measures.iter().filter_map(|measure| {
        Some(format!("{} {}", measure.show(measure.read(run.report()?)?), measure.name()))
    });
    Vec::from_iter(figures).join(", ")
}

/// What the marks that appear in `rows` mean.
pub fn footnotes(rows: &[Row<'_>]) -> Vec<String> {
    let values = Vec::from_iter(rows.iter().flat_map(|row| &row.cells).filter_map(Cell::value));
    let notes = [
        (SATURATED, "The load generator was saturated, so the broker may be faster."),
        (REUSED, "The broker had run other scenarios and could reuse memory, so it may need more."),
    ];
    let used = notes.iter().filter(|(mark, _)| values.iter().any(|value| value.ends_with(mark)));
    used.map(|(mark, meaning)| format!("{mark} {meaning}")).collect()
}

pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, 1e3, &[" ns", " µs", " ms", " s"])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB"])
}

fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value.abs() >= 999.5 && !larger.is_empty() => {
            scaled(value / step, step, larger)
        }
        _ => three_digits(value) + units[0],
    }
}

fn three_digits(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&bound| value.abs() < bound).count();
    format!("{value:.decimals$}")
}
