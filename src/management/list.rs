//! What the query does to a list: `name`, `search`, `use_regex`, `sort`, `sort_reverse`, `page`,
//! `page_size` and `columns`.

use std::cmp::Ordering;
use std::ops::Range;

use axum::http::StatusCode;
use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};

use super::object::{Columns, Object};
use super::reply::{array, aside, document, streamed};
use super::{Call, Error, Result};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A list is answered in two steps, so that only the items of one page need be looked into:
///
/// ```text
/// let (list, queues) = call.list()?.narrow(queues, |queue| (&queue.vhost, &queue.name)).await?;
/// list.reply(with_figures(queues).await, write).await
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
            columns: call.columns(),
            counts: None,
            is_cut: false,
        })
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

    /// Takes items in their default order, as `narrow` leaves them. They are written one at a time,
    /// so a long list takes little more memory than its items.
    pub async fn reply<T: Send + 'static>(
        mut self,
        mut items: Vec<T>,
        write: impl Fn(&T, &mut Object<'_>) + Send + 'static,
    ) -> Result {
        aside(move || {
            let read = |item: &T, columns: &Columns| -> Value {
                serde_json::from_str(&columns.item(|out| write(item, out))).unwrap_or_default()
            };
            let name = Columns::parse("name");
            self.sift(&mut items, |item, filter| {
                filter.is_match(read(item, &name)["name"].as_str().unwrap_or(""))
            });
            if !self.is_cut {
                if let Some(field) = &self.sort {
                    let columns = Columns::parse(field);
                    items.sort_by_cached_key(|item| SortKey::of(&read(item, &columns), field));
                }
                if self.reverse {
                    items.reverse();
                }
                if let Some(page) = self.page {
                    items = items.drain(page.range(items.len())?).collect();
                }
            }
            let counts = self.envelope(items.len());
            let items = items.into_iter().map(move |it| self.columns.item(|out| write(&it, out)));
            Ok(match counts {
                Some(counts) => streamed(document(&counts, [("items", items)])),
                None => streamed(array(items)),
            })
        })
        .await
    }

    /// For a short list that is already JSON. The fields give its default order.
    pub async fn reply_sorted(self, mut items: Vec<Value>, fields: &[&str]) -> Result {
        let key = |item: &Value| Vec::from_iter(fields.iter().map(|it| SortKey::of(item, it)));
        items.sort_by_cached_key(key);
        self.reply(items, |item, out| out.put_all(item)).await
    }

    /// What goes ahead of a page's items.
    fn envelope(&self, item_count: usize) -> Option<Value> {
        let (Page { number, size }, (total, filtered)) = self.page.zip(self.counts)?;
        Some(json!({
            "filtered_count": filtered,
            "item_count": item_count,
            "page": number,
            "page_count": filtered.div_ceil(size),
            "page_size": size,
            "total_count": total,
        }))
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
