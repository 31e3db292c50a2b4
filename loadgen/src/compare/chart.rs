//! The comparison as an SVG bar chart: a group of bars for each row, each group to its own scale.

use super::figures::{self, Cell, Row};
use super::results::Results;

const WIDTH: usize = 860;
const MARGIN: usize = 24;
const BARS_LEFT: usize = 250;
const LONGEST_BAR: f64 = 380.0;
const LINE: usize = 18;
const BAR_HEIGHT: usize = 13;
const GAP: usize = 10;
/// A longer label would reach the bars, so its flags go on the following lines.
const LABEL_CHARACTERS: usize = 26;

/// From Okabe and Ito's palette, whose colours stay apart with any colour vision.
const COLOURS: [&str; 6] = ["#009e73", "#e69f00", "#56b4e9", "#cc79a7", "#d55e00", "#0072b2"];

/// It has a background of its own, so it can be read even where the page's theme is not the
/// browser's.
const STYLE: &str = "\
text{font-family:-apple-system,'Segoe UI',Helvetica,Arial,sans-serif;font-size:12px;fill:#1f2328}
.card{fill:#fff;stroke:#d1d9e0}.rule{stroke:#d1d9e0}.range{stroke:#1f2328}
.name{font-size:13px;font-weight:600}.strong{font-weight:600}.faint{fill:#59636e}.bad{fill:#d1242f}
@media (prefers-color-scheme:dark){
text{fill:#f0f6fc}.card{fill:#0d1117;stroke:#3d444d}.rule{stroke:#3d444d}.range{stroke:#f0f6fc}
.faint{fill:#9198a1}.bad{fill:#f85149}}";

/// Elements, and the top of the next line.
struct Canvas {
    elements: Vec<String>,
    y: usize,
}

pub fn render(results: &Results) -> String {
    let (products, rows) = (results.products(), figures::rows(results));
    let mut canvas = Canvas { elements: Vec::new(), y: MARGIN - 6 };
    canvas.legend(&products);
    rows.iter().for_each(|row| canvas.group(row));
    canvas.rule();
    let key = "Bars are medians, and lines span the runs. Each group has its own scale.".to_owned();
    for note in [key].into_iter().chain(figures::footnotes(&rows)).chain([results.host.clone()]) {
        canvas.text(MARGIN, canvas.y, "faint", &escape(&note));
        canvas.y += LINE;
    }
    let (height, title) = (canvas.y + MARGIN - GAP, escape(&products.join(" against ")));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="6"/>
{}
</svg>
"#,
        WIDTH - 1,
        height - 1,
        canvas.elements.join("\n")
    )
}

impl Canvas {
    fn text(&mut self, x: usize, top: usize, class: &str, markup: &str) {
        let y = top + BAR_HEIGHT;
        self.elements.push(format!(r#"<text class="{class}" x="{x}" y="{y}">{markup}</text>"#));
    }

    fn text_at_right(&mut self, class: &str, text: &str) {
        let (x, y, text) = (WIDTH - MARGIN, self.y + BAR_HEIGHT, escape(text));
        let place = format!(r#"x="{x}" y="{y}" text-anchor="end""#);
        self.elements.push(format!(r#"<text class="{class}" {place}>{text}</text>"#));
    }

    fn block(&mut self, x: usize, width: f64, product: usize) {
        let (y, colour) = (self.y + 2, COLOURS[product % COLOURS.len()]);
        let size = format!(r#"width="{width:.1}" height="{BAR_HEIGHT}" rx="2""#);
        self.elements.push(format!(r#"<rect x="{x}" y="{y}" {size} fill="{colour}"/>"#));
    }

    fn rule(&mut self) {
        let (y, right) = (self.y + GAP - 2, WIDTH - MARGIN);
        self.elements.push(format!(r#"<path class="rule" d="M{MARGIN} {y}.5H{right}"/>"#));
        self.y += 2 * GAP - 3;
    }

    fn legend(&mut self, products: &[&str]) {
        let mut x = MARGIN;
        for (index, product) in products.iter().enumerate() {
            self.block(x, BAR_HEIGHT as f64, index);
            self.text(x + LINE, self.y, "name", &escape(product));
            x += 2 * LINE + 9 * product.chars().count();
        }
        if let [first, _, ..] = products {
            self.text_at_right("faint", &format!("times better with {first}"));
        }
        self.y += LINE;
    }

    fn group(&mut self, row: &Row<'_>) {
        self.rule();
        let mut lines = Vec::from_iter(wrap(&row.case.label).into_iter().map(|it| ("name", it)));
        let direction = if row.measure.less_is_better() { ", less is better" } else { "" };
        lines.push(("faint", row.measure.name() + direction));
        for (index, (class, line)) in lines.iter().enumerate() {
            self.text(MARGIN, self.y + index * LINE, class, &escape(line));
        }
        let labels_end = self.y + lines.len() * LINE;

        let most = row.cells.iter().filter_map(|cell| Some(cell.figure?.most)).fold(0.0, f64::max);
        let scale = if most > 0.0 { LONGEST_BAR / most } else { 0.0 };
        for (index, cell) in row.cells.iter().enumerate() {
            self.bar(index, cell, scale);
            if let Some(ratio) = row.ratio(cell).filter(|_| index > 0) {
                self.text_at_right("strong", &ratio);
            }
            self.y += LINE;
        }
        self.y = self.y.max(labels_end);
    }

    fn bar(&mut self, product: usize, cell: &Cell<'_>, scale: f64) {
        let length = |value: f64| (value * scale).max(1.5);
        self.block(BARS_LEFT, length(cell.figure.map_or(0.0, |it| it.median)), product);
        let ends = cell.figure.map_or([0.0; 2], |it| [it.least, it.most]);
        let [from, to] = ends.map(|end| BARS_LEFT as f64 + length(end));
        if to - from >= 3.0 {
            let y = self.y + 2 + BAR_HEIGHT / 2;
            self.elements.push(format!(r#"<path class="range" d="M{from:.1} {y}.5H{to:.1}"/>"#));
        }
        let label = match (cell.value(), cell.trouble()) {
            (None, None) => "not measured".into(),
            (Some(value), None) => value,
            (value, Some(trouble)) => {
                format!(r#"{} <tspan class="bad">{trouble}</tspan>"#, value.unwrap_or_default())
            }
        };
        self.text(to as usize + 8, self.y, if product == 0 { "strong" } else { "" }, &label);
    }
}

fn wrap(label: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in label.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < LABEL_CHARACTERS) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(char::is_control, " ")
}
