//! The figures and their targets, as Markdown, and a chart.

use std::{collections::BTreeMap, fmt::Write, path::PathBuf, time::Duration};

use crate::{
    Result,
    distance::DELAY,
    load::STEADY_RATE,
    rows::{Detail, Row, Sample},
};

/// Everything that a run measured.
#[derive(Default)]
pub struct Results {
    /// This build's samples and the peers', one for each round.
    pub samples: BTreeMap<Row, Vec<Sample>>,
    /// The samples of other builds of perpro, by row and binary.
    pub beside: BTreeMap<(Row, PathBuf), Vec<Sample>>,
    pub load_times: Vec<LoadTimes>,
}

/// The time that perpro took to start in one round, with the large job and with the huge one.
pub struct LoadTimes {
    pub large: Duration,
    pub huge: Duration,
}

enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

impl Target {
    fn is_met_by(&self, measured: f64) -> bool {
        match *self {
            Self::AtLeast(least) => measured >= least,
            Self::AtMost(most) => measured <= most,
            Self::None => true,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::AtLeast(least) => format!("at least {least}"),
            Self::AtMost(most) => format!("at most {most}"),
            Self::None => String::new(),
        }
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Rounds to a whole number, with commas between thousands.
fn whole(value: f64) -> String {
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

impl Results {
    fn rate(&self, row: Row) -> Option<f64> {
        median(self.samples.get(&row)?.iter().map(|sample| sample.rate))
    }

    fn details(&self, row: Row) -> impl Iterator<Item = &Detail> {
        let samples = self.samples.get(&row).into_iter().flatten();
        samples.filter_map(|sample| sample.detail.as_ref())
    }

    fn peak(&self, row: Row) -> Option<f64> {
        self.details(row).map(|detail| detail.peak_mebibytes).reduce(f64::max)
    }

    /// The median ratio of a figure of `row` to that of `base`. It is taken round by round, so that
    /// a slow spell of the machine weighs on both sides.
    fn ratio(&self, row: Row, base: Row, figure: fn(&Sample) -> Option<f64>) -> Option<f64> {
        let samples = self.samples.get(&row)?;
        let base_samples = self.samples.get(&base)?;
        let pairs = samples.iter().zip(base_samples);
        median(pairs.filter_map(|(sample, base)| Some(figure(sample)? / figure(base)?)))
    }

    /// The table of each row's rate, latencies, CPU time and memory.
    pub fn figures(&self) -> Result<String> {
        let steady = format!("at {}/s", whole(STEADY_RATE.into()));
        let mut table = format!(
            "| | Requests a second | p50 µs | p99 µs | p50 {steady} | p99 {steady} \
             | CPU µs each | Peak MiB |\n|---|{}\n",
            "--:|".repeat(7)
        );
        let times: [fn(&Detail) -> Option<Duration>; 5] = [
            |detail| Some(detail.saturated.p50),
            |detail| Some(detail.saturated.p99),
            |detail| Some(detail.steady.as_ref()?.p50),
            |detail| Some(detail.steady.as_ref()?.p99),
            |detail| Some(detail.saturated.cpu_each),
        ];
        for &row in self.samples.keys() {
            let mut figures = vec![self.rate(row)];
            for time in times {
                figures.push(median(self.details(row).filter_map(time).map(micros)));
            }
            figures.push(self.peak(row));
            let cells: Vec<String> =
                figures.iter().map(|figure| figure.map(whole).unwrap_or_default()).collect();
            writeln!(table, "| {} | {} |", row.title(), cells.join(" | "))?;
        }
        Ok(table)
    }

    /// The table of ratios and their targets, and whether every target that was measured is met.
    pub fn ratios(&self) -> Result<(String, bool)> {
        use {Row::*, Target::*};
        let rate = |row, base| self.ratio(row, base, |sample| Some(sample.rate));
        let p99 = self.ratio(Changes, Opa, |sample| {
            sample.detail.as_ref().map(|detail| micros(detail.saturated.p99))
        });
        let steady_p99 = self.ratio(Changes, Opa, |sample| {
            Some(micros(sample.detail.as_ref()?.steady.as_ref()?.p99))
        });
        // A tool call that changes state takes two requests.
        let whole_calls = rate(Sqlite, Opa).map(|requests| requests / 2.0);
        let far_calls =
            self.rate(FarPostgres).map(|requests| requests / 2.0 * (2 * DELAY).as_secs_f64());
        let steady = self.details(Sqlite).filter_map(|detail| detail.steady.as_ref());
        let tail = median(steady.map(|round| round.p99.div_duration_f64(round.p50)));
        let load =
            median(self.load_times.iter().map(|times| times.huge.div_duration_f64(times.large)));
        let peak = [Changes, All].into_iter().filter_map(|row| self.peak(row)).reduce(f64::max);
        let mut table = "| Ratio | Measured | Target |\n|---|--:|---|\n".to_owned();
        let mut are_met = true;
        for (what, measured, target) in [
            ("Reads not logged, to OPA", rate(Changes, Opa), AtLeast(5.0)),
            ("Their p99, to OPA's", p99, AtMost(0.25)),
            ("Their p99 at the steady rate, to OPA's", steady_p99, None),
            ("Every call logged, to OPA", rate(All, Opa), AtLeast(3.5)),
            ("Every call logged, to Cerbos", rate(All, Cerbos), None),
            ("Every call logged, to tonic with no work", rate(All, Ceiling), AtLeast(0.5)),
            (
                "A new token each call, to OPA with no token cache",
                rate(NewTokens, OpaUncached),
                AtLeast(2.5),
            ),
            ("Whole durable calls on SQLite, to OPA", whole_calls, AtLeast(1.5)),
            ("Their `Authorize` alone, to OPA", rate(AuthorizeAlone, Opa), AtLeast(3.0)),
            ("Their p99 at the steady rate, to their p50", tail, AtMost(3.0)),
            ("One user's whole calls for each round trip to PostgreSQL", far_calls, AtLeast(2.0)),
            ("Durable on PostgreSQL, to `pgbench -N`", rate(Postgres, Pgbench), AtLeast(0.5)),
            ("A full ledger, to an empty one", rate(FullSqlite, Sqlite), AtLeast(0.75)),
            ("3 tools, to 200", rate(Small, Changes), AtMost(1.15)),
            ("2,000 tools, to 200", rate(Huge, Changes), AtLeast(0.85)),
            ("Their load time, to that of 200", load, AtMost(15.0)),
            ("Peak MiB with 200 tools", peak, AtMost(100.0)),
            ("Logged and sealed, to logged", rate(Sealed, All), AtLeast(0.9)),
            ("Logged with the console, to logged", rate(Indexed, All), None),
            ("A path rule, to none", rate(PathRule, Path), AtLeast(0.85)),
            ("1,000 paths, to 10,000", rate(ThousandPaths, TenThousandPaths), AtMost(12.0)),
            ("A history for each user, to none", rate(UserHistory, Sqlite), AtLeast(0.7)),
            ("A history for each order, to none", rate(OrderHistory, Sqlite), AtLeast(0.7)),
            ("A shared history, to none", rate(SharedHistory, Sqlite), None),
            (
                "A full window, to an empty one",
                rate(FullSharedHistory, SharedHistory),
                AtLeast(0.75),
            ),
            (
                "Every part of a window used, to one",
                rate(BriefSharedHistory, SharedHistory),
                AtLeast(0.75),
            ),
            (
                "On PostgreSQL, a history for each user, to none",
                rate(PostgresUserHistory, Postgres),
                AtLeast(0.7),
            ),
            (
                "On PostgreSQL, a shared history, to none",
                rate(PostgresSharedHistory, Postgres),
                None,
            ),
        ] {
            let Some(measured) = measured else { continue };
            let is_met = target.is_met_by(measured);
            are_met &= is_met;
            let mark = if is_met { "" } else { ": **missed**" };
            writeln!(table, "| {what} | {measured:.2} | {}{mark} |", target.describe())?;
        }
        let large = median(self.load_times.iter().map(|times| times.large.as_secs_f64()));
        let huge = median(self.load_times.iter().map(|times| times.huge.as_secs_f64()));
        if let Some(large) = large
            && let Some(huge) = huge
        {
            writeln!(
                table,
                "\nStarting takes {large:.2} s with 200 tools and {huge:.2} s with 2,000."
            )?;
        }
        Ok((table, are_met))
    }

    /// The table of this build's rate against that of each build that ran beside it.
    pub fn other_builds(&self) -> Result<String> {
        let mut table =
            "| | Other build | Its requests a second | This build, to it |\n|---|---|--:|--:|\n"
                .to_owned();
        for ((row, binary), theirs) in &self.beside {
            let ours = self.samples.get(row).into_iter().flatten();
            let ratio = median(ours.zip(theirs).map(|(ours, theirs)| ours.rate / theirs.rate));
            let rate = median(theirs.iter().map(|sample| sample.rate));
            if let Some(rate) = rate
                && let Some(ratio) = ratio
            {
                let title = row.title();
                let binary = binary.display();
                writeln!(table, "| {title} | {binary} | {} | {ratio:.2} |", whole(rate))?;
            }
        }
        Ok(table)
    }

    /// A bar chart of each row's requests a second, as SVG.
    pub fn chart(&self) -> Result<String> {
        const LABELS: f64 = 230.0;
        const BARS: f64 = 420.0;
        // The rows of rules have no peer to be drawn beside.
        let rows = self.samples.keys().filter(|row| **row < Row::Path);
        let rates: Vec<(Row, f64)> =
            rows.filter_map(|row| Some((*row, self.rate(*row)?))).collect();
        let highest = rates.iter().map(|(_, rate)| *rate).fold(1.0, f64::max);
        let height = 44 + 26 * rates.len();
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 {height}' \
             font-family='sans-serif' font-size='14'>\n\
             <rect width='720' height='{height}' fill='#fff'/>\n\
             <text x='{LABELS}' y='22' font-weight='bold'>Requests a second</text>\n"
        );
        for (index, (row, rate)) in rates.into_iter().enumerate() {
            let title = row.title();
            let y = 34 + 26 * index;
            let baseline = y + 15;
            let width = BARS * rate / highest;
            let colour = if row.is_perpro() { "#1f6fd0" } else { "#9aa3ad" };
            writeln!(
                svg,
                "<text x='{}' y='{baseline}' text-anchor='end'>{title}</text>\
                 <rect x='{LABELS}' y='{y}' width='{width:.0}' height='20' fill='{colour}'/>\
                 <text x='{:.0}' y='{baseline}'>{}</text>",
                LABELS - 8.0,
                LABELS + width + 6.0,
                whole(rate)
            )?;
        }
        Ok(svg + "</svg>\n")
    }
}
