//! The chart of decisions over time, and the same numbers as a table.

use maud::{Markup, html};

use super::filters::{self, label};
use crate::{
    api::http::pages::{reader::Reader, text::grouped},
    model::Duration,
    rules::activity::{CallResult, FacetKind},
    service::console::{Bar, Overview},
};

const MAX_LABELS: usize = 6;
/// So that one denial among thousands of calls can still be seen, and clicked.
const LEAST_PERCENT: f64 = 1.5;

/// Its lengths are percentages, so that it fills any width and its words keep their size.
pub fn draw(reader: &Reader, overview: &Overview) -> Markup {
    let bars = &overview.bars;
    let top = round_up(bars.iter().map(|bar| bar.calls.iter().sum()).max().unwrap_or(0));
    let width = 100.0 / bars.len() as f64;
    let percent = |value: f64| format!("{value:.2}%");
    html! {
        // The table that follows has the same links, for a keyboard or a screen reader.
        div.chart aria-hidden="true" {
            div.scale { span { (grouped(top)) } span { (grouped(top / 2)) } span { "0" } }
            svg {
                @for y in ["0", "50%", "100%"] { line x1="0" x2="100%" y1=(y) y2=(y) {} }
                @for (index, bar) in bars.iter().enumerate() {
                    @let left = index as f64 * width;
                    @for piece in pieces(bar, top) {
                        a href=(link(reader, bar, piece.result)) tabindex="-1" {
                            title {
                                (start(bar)) ": " (grouped(bar.calls[piece.result as usize])) " "
                                (piece.result.name())
                            }
                            rect class=(piece.result.name()) x=(percent(left + 0.12 * width))
                                width=(percent(0.76 * width)) y=(percent(piece.top))
                                    height=(percent(piece.height)) {}
                        }
                    }
                    @if index % bars.len().div_ceil(MAX_LABELS) == 0 {
                        text x=(percent(left + width / 2.0)) y="100%" dy="1.3em" { (start(bar)) }
                    }
                }
            }
        }
        details {
            summary { "The chart as a table" }
            table.numbers {
                thead {
                    tr {
                        th { "From (UTC)" }
                        @for result in CallResult::ALL { th { (label(result)) } }
                    }
                }
                tbody {
                    @for bar in bars.iter().filter(|bar| bar.calls != [0; 5]) {
                        tr {
                            th scope="row" { (start(bar)) }
                            @for result in CallResult::ALL {
                                td {
                                    (number(bar.calls[result as usize], &link(reader, bar, result)))
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A count of calls, as a link to them if there are any.
pub fn number(calls: i64, link: &str) -> Markup {
    html! { @if calls > 0 { a href=(link) { (grouped(calls)) } } @else { "0" } }
}

/// One result's part of a bar, in percent of the chart's height from its top.
struct Piece {
    result: CallResult,
    top: f64,
    height: f64,
}

fn pieces(bar: &Bar, scale: i64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut top = 100.0;
    for (result, calls) in
        CallResult::ALL.into_iter().zip(bar.calls).filter(|(_, calls)| *calls > 0)
    {
        let height = (100.0 * calls as f64 / scale as f64).max(LEAST_PERCENT);
        top -= height;
        pieces.push(Piece { result, top, height });
    }
    pieces
}

fn link(reader: &Reader, bar: &Bar, result: CallResult) -> String {
    filters::link(reader, &[(FacetKind::Result, result.name())], Some(&bar.times))
}

/// As "14:05", or as "03-01" for a day.
fn start(bar: &Bar) -> String {
    let is_day = bar.times.end - bar.times.start >= Duration::days(1);
    let part = if is_day { 5..10 } else { 11..16 };
    bar.times.start.to_string().get(part).unwrap_or_default().to_owned()
}

/// The next even number whose half is easy to read.
fn round_up(calls: i64) -> i64 {
    let powers = std::iter::successors(Some(1_i64), |power| power.checked_mul(10));
    let mut steps =
        powers.flat_map(|power| [2, 4, 6, 8, 10].map(|step| power.saturating_mul(step)));
    steps.find(|step| *step >= calls).unwrap_or(i64::MAX)
}
