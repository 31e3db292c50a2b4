//! What the query does to a list: `name`, `search`, `use_regex`, `sort`, `sort_reverse`, `page`,
//! `page_size` and `columns`.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Range;

use axum::http::StatusCode;
use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};

use super::reply::{array, aside, streamed};
use super::{Call, Error, Result};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A list is answered in two steps, so that only the items of one page need be looked into:
///
/// ```text
/// let (list, queues) = call.list()?.narrow(queues, |queue| (&queue.vhost, &queue.name)).await?;
/// list.reply(with_figures(queues).await, render).await
/// ```
pub struct List {
    page: Option<Page>,
    filter: Option<Regex>,
    /// Whether the filter came as `search`, which may look at more than the name.
    is_search: bool,
    sort: Option<String>,
    reverse: bool,
    columns: Columns,
    /// How many items there were before the filter, and after it.
    counts: Option<(usize, usize)>,
    /// Whether `narrow` has already put the items in order and cut the page.
    is_cut: bool,
}

type TextTest<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Copy)]
struct Page {
    number: usize,
    size: usize,
}

impl Page {
    fn parse(number: &str, size: Option<&str>) -> Result<Self> {
        let number = number.parse().ok().filter(|number| *number > 0);
        let size = size.map_or(Some(DEFAULT_PAGE_SIZE), |size| size.parse().ok());
        let size = size.filter(|size| (1..=MAX_PAGE_SIZE).contains(size));
        number.zip(size).map(|(number, size)| Self { number, size }).ok_or_else(|| {
            let reason = format!("page must be 1 or more, and page_size from 1 to {MAX_PAGE_SIZE}");
            Error::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason)
        })
    }

    fn range(self, len: usize) -> Result<Range<usize>> {
        let Self { number, size } = self;
        let start = (number - 1).saturating_mul(size);
        if start > len {
            let reason = format!("Page out of range, page: {number} page size: {size}, len: {len}");
            return Err(Error::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
        }
        Ok(start..len.min(start + size))
    }
}

impl List {
    pub(super) fn new(call: &Call) -> Result<Self> {
        let page = call.query("page").map(|page| Page::parse(page, call.query("page_size")));
        // As in RabbitMQ, only a paged list is filtered.
        let name = call.query("search").or(call.query("name"));
        let name = name.filter(|name| page.is_some() && !name.is_empty());
        Ok(Self {
            page: page.transpose()?,
            filter: name.map(|name| filter(name, call.flag("use_regex"))).transpose()?,
            is_search: call.query("search").is_some(),
            sort: call.query("sort").filter(|field| !field.is_empty()).map(Into::into),
            reverse: call.flag("sort_reverse"),
            columns: Columns::new(call),
            counts: None,
            is_cut: false,
        })
    }

    /// Whether a top-level field is shown or sorted by.
    pub fn needs(&self, field: &str) -> bool {
        let is_sorted_by =
            self.sort.as_ref().and_then(|sort| sort.split('.').next()) == Some(field);
        is_sorted_by
            || self.columns.0.as_ref().is_none_or(|all| all.iter().any(|it| it[0] == field))
    }

    /// Filters by name, and orders by the key, which is the vhost and the name. Unless the list is
    /// to be sorted by some other field, only the page is left.
    pub async fn narrow<T: Send + 'static>(
        mut self,
        mut items: Vec<T>,
        key: fn(&T) -> (&str, &str),
    ) -> Result<(Self, Vec<T>)> {
        aside(move || {
            self.sift(&mut items, |item, filter| filter.is_match(key(item).1));
            let by_name = self.sort.as_deref() == Some("name");
            self.is_cut = by_name || self.sort.as_deref().is_none_or(|field| field == "vhost");
            let reverse = self.is_cut && self.reverse;
            let order = |a: &T, b: &T| {
                let (a, b) = if reverse { (key(b), key(a)) } else { (key(a), key(b)) };
                if by_name { (a.1, a.0).cmp(&(b.1, b.0)) } else { a.cmp(&b) }
            };
            cut(&mut items, self.page.filter(|_| self.is_cut), order)?;
            Ok((self, items))
        })
        .await
    }

    /// Applies `search`, for items that are known by more than a name. `matches` is given the test
    /// for a text.
    pub async fn search<T: Send + 'static>(
        mut self,
        mut items: Vec<T>,
        matches: fn(&T, TextTest<'_>) -> bool,
    ) -> (Self, Vec<T>) {
        aside(move || {
            if self.is_search {
                self.sift(&mut items, |item, filter| matches(item, &|text| filter.is_match(text)));
            }
            (self, items)
        })
        .await
    }

    /// Leaves only the page, given the order that `sort` asks for. Items have no `name` here.
    pub async fn narrow_by_order<T: Send + 'static>(
        mut self,
        mut items: Vec<T>,
        order: fn(&T, &T) -> Ordering,
    ) -> Result<(Self, Vec<T>)> {
        aside(move || {
            self.sift(&mut items, |_, filter| filter.is_match(""));
            cut(
                &mut items,
                self.page,
                |a, b| if self.reverse { order(b, a) } else { order(a, b) },
            )?;
            self.is_cut = true;
            Ok((self, items))
        })
        .await
    }

    /// Only filters by name, for a list that [`narrow_by_rank`](Self::narrow_by_rank) will order.
    pub async fn filtered<T: Send + 'static>(
        mut self,
        mut items: Vec<T>,
        key: fn(&T) -> (&str, &str),
    ) -> (Self, Vec<T>) {
        aside(move || {
            self.sift(&mut items, |item, filter| filter.is_match(key(item).1));
            (self, items)
        })
        .await
    }

    /// Leaves only the page, given each item's value of the field that is sorted by.
    pub async fn narrow_by_rank<T: Send + 'static>(
        mut self,
        items: Vec<T>,
        ranks: Vec<f64>,
        key: fn(&T) -> (&str, &str),
    ) -> Result<(Self, Vec<T>)> {
        aside(move || {
            let mut ranked = Vec::from_iter(ranks.into_iter().zip(items));
            cut(&mut ranked, self.page, |a, b| {
                let (a, b) = if self.reverse { (b, a) } else { (a, b) };
                a.0.total_cmp(&b.0).then_with(|| key(&a.1).cmp(&key(&b.1)))
            })?;
            self.is_cut = true;
            Ok((self, ranked.into_iter().map(|(_, item)| item).collect()))
        })
        .await
    }

    fn sift<T>(&mut self, items: &mut Vec<T>, matches: impl Fn(&T, &Regex) -> bool) {
        let total = items.len();
        if let Some(filter) = self.filter.take() {
            items.retain(|item| matches(item, &filter));
        }
        self.counts.get_or_insert((total, items.len()));
    }

    /// Takes items in their default order, as `narrow` leaves them. They are rendered one at a
    /// time, so a long list takes little more memory than its items.
    pub async fn reply<T: Send + 'static>(
        mut self,
        mut items: Vec<T>,
        render: impl Fn(&T) -> Value + Send + 'static,
    ) -> Result {
        aside(move || {
            let name = |item: &T| render(item)["name"].take();
            self.sift(&mut items, |item, filter| {
                filter.is_match(name(item).as_str().unwrap_or(""))
            });
            if !self.is_cut {
                if let Some(field) = &self.sort {
                    items.sort_by_cached_key(|item| SortKey::of(&render(item), field));
                }
                if self.reverse {
                    items.reverse();
                }
                if let Some(page) = self.page {
                    items = items.drain(page.range(items.len())?).collect();
                }
            }
            let (opening, closing) = self.envelope(items.len()).unzip();
            let items = items.into_iter().map(move |item| self.columns.pick(listed(render(&item))));
            Ok(streamed(opening.into_iter().chain(array(items)).chain(closing)))
        })
        .await
    }

    /// For a short list that is already JSON. The fields give its default order.
    pub async fn reply_sorted(self, mut items: Vec<Value>, fields: &[&str]) -> Result {
        let key = |item: &Value| Vec::from_iter(fields.iter().map(|it| SortKey::of(item, it)));
        items.sort_by_cached_key(key);
        self.reply(items, Value::clone).await
    }

    /// The text before and after a page's items.
    fn envelope(&self, item_count: usize) -> Option<(String, String)> {
        let (Page { number, size }, (total, filtered)) = self.page.zip(self.counts)?;
        let mut opening = json!({
            "filtered_count": filtered,
            "item_count": item_count,
            "page": number,
            "page_count": filtered.div_ceil(size),
            "page_size": size,
            "total_count": total,
        })
        .to_string();
        opening.pop();
        Some((opening + ",\"items\":", "}".into()))
    }
}

/// Sorts the items, and with a page leaves only its own, which spares sorting the rest.
fn cut<T>(
    items: &mut Vec<T>,
    page: Option<Page>,
    order: impl Fn(&T, &T) -> Ordering,
) -> Result<()> {
    if let Some(page) = page {
        let Range { start, end } = page.range(items.len())?;
        if end < items.len() {
            items.select_nth_unstable_by(end, &order);
            items.truncate(end);
        }
        if 0 < start && start < end {
            items.select_nth_unstable_by(start, &order);
        }
        items.drain(..start);
    }
    items.sort_unstable_by(order);
    Ok(())
}

/// RabbitMQ leaves these out of a list when they are unset, and rabbitmqadmin fails on a null.
fn listed(mut item: Value) -> Value {
    const OPTIONAL: [&str; 4] =
        ["policy", "operator_policy", "exclusive_consumer_tag", "single_active_consumer_tag"];
    if let Some(fields) = item.as_object_mut() {
        fields.retain(|name, value| !(value.is_null() && OPTIONAL.contains(&name.as_str())));
    }
    item
}

fn filter(name: &str, is_regex: bool) -> Result<Regex> {
    if name.len() > MAX_PATTERN_BYTES {
        return Err(Error::bad_request(format!("name: longer than {MAX_PATTERN_BYTES} bytes")));
    }
    let pattern = if is_regex { name.into() } else { regex::escape(name) };
    let mut regex = RegexBuilder::new(&pattern);
    let regex = regex.case_insensitive(true).size_limit(MAX_COMPILED_BYTES).build();
    regex.map_err(|error| Error::bad_request(format!("name: {error}")))
}

/// Numbers sort before text, and a field that is missing counts as zero.
#[derive(PartialEq)]
enum SortKey {
    Number(f64),
    Text(String),
}

impl SortKey {
    fn of(item: &Value, field: &str) -> Self {
        match field.split('.').try_fold(item, |value, key| value.get(key)).unwrap_or(&Value::Null) {
            Value::Null => Self::Number(0.0),
            Value::Number(number) => Self::Number(number.as_f64().unwrap_or_default()),
            Value::String(text) => Self::Text(text.clone()),
            other => Self::Text(other.to_string()),
        }
    }
}

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.total_cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Number(_), Self::Text(_)) => Ordering::Less,
            (Self::Text(_), Self::Number(_)) => Ordering::Greater,
        }
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Eq for SortKey {}

/// The fields to keep, each a path through nested objects. They are sorted.
pub struct Columns(Option<Vec<Vec<String>>>);

impl Columns {
    pub(super) fn new(call: &Call) -> Self {
        let path = |column: &str| column.split('.').map(Into::into).collect();
        let paths = |columns: &str| BTreeSet::from_iter(columns.split(',').map(path));
        Self(call.query("columns").map(|columns| Vec::from_iter(paths(columns))))
    }

    pub fn pick(&self, mut value: Value) -> Value {
        if let Some(paths) = &self.0 {
            keep(&mut value, paths, 0);
        }
        value
    }
}

/// The paths agree up to `depth`, and all go on beyond it.
fn keep(value: &mut Value, paths: &[Vec<String>], depth: usize) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| keep(item, paths, depth)),
        Value::Object(fields) => fields.retain(|name, field| {
            let below = &paths[paths.partition_point(|path| path[depth] < *name)..];
            let below = &below[..below.partition_point(|path| path[depth] == *name)];
            // One that ends here comes first, and keeps the whole field.
            if below.first().is_some_and(|path| path.len() > depth + 1) {
                keep(field, below, depth + 1);
            }
            !below.is_empty()
        }),
        _ => {}
    }
}
