//! Holders and faults over time. Holds are painted onto a fixed grid of pixels first, so the size
//! of the picture does not grow with the history, and a violation is never painted over.

use super::{Ending, FaultSpan, Hold, Mode, Report};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::time::Duration;

const PLOT_WIDTH: usize = 1000;
const LEFT: usize = 150;
const TOP: usize = 150;
const LANE_HEIGHT: usize = 18;
/// Further workers share lanes.
const MAX_LANES: usize = 24;
const FAULT_LABEL_SPACING: usize = 16;

/// In rising order of importance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Paint {
    Shared,
    Permits,
    Exclusive,
    Lost,
    Violation,
}

const LEGEND: [(Paint, &str, &str); 5] = [
    (Paint::Exclusive, "#2b6cb0", "exclusive"),
    (Paint::Shared, "#68b984", "shared"),
    (Paint::Permits, "#9f7aea", "permits"),
    (Paint::Lost, "#f0a020", "lock lost"),
    (Paint::Violation, "#d7191c", "violation"),
];

pub(super) struct Picture<'a> {
    faults: &'a [FaultSpan],
    report: &'a Report,
    start: Duration,
    span: Duration,
    /// Each worker's place in the order of names.
    workers: BTreeMap<&'a str, usize>,
    lanes: Vec<[Option<Paint>; PLOT_WIDTH]>,
}

impl<'a> Picture<'a> {
    pub(super) fn new(holds: &'a [Hold], faults: &'a [FaultSpan], report: &'a Report) -> Self {
        let times = || {
            let of_holds = holds.iter().flat_map(|hold| [hold.entered, end(hold)]);
            of_holds.chain(faults.iter().flat_map(|fault| [fault.began, fault.ended]))
        };
        let start = times().min().unwrap_or_default();
        let span = (times().max().unwrap_or_default() - start).max(Duration::from_micros(10));
        let mut names = BTreeSet::new();
        names.extend(holds.iter().map(|hold| (hold.worker.len(), hold.worker.as_str())));
        let workers: BTreeMap<_, _> = names.into_iter().map(|(_, name)| name).zip(0..).collect();
        let lanes = vec![[None; PLOT_WIDTH]; workers.len().min(MAX_LANES)];
        let mut picture = Self { faults, report, start, span, workers, lanes };

        for hold in holds {
            let paint = match hold.mode {
                Mode::Exclusive => Paint::Exclusive,
                Mode::Shared => Paint::Shared,
                Mode::Permits { .. } => Paint::Permits,
            };
            picture.paint(hold, hold.entered, end(hold), paint);
            if hold.ending == Ending::Lost {
                picture.paint(hold, end(hold), end(hold), Paint::Lost);
            }
        }
        for violation in &report.violations {
            let (from, to) = (violation.hold.entered, end(&violation.hold).min(end(&violation.earlier)));
            picture.paint(&violation.hold, from, to.max(from), Paint::Violation);
            picture.paint(&violation.earlier, from.min(to), to, Paint::Violation);
        }
        picture
    }

    fn column(&self, time: Duration) -> usize {
        let share = (time - self.start).div_duration_f64(self.span);
        ((share * PLOT_WIDTH as f64) as usize).min(PLOT_WIDTH - 1)
    }

    fn paint(&mut self, hold: &Hold, from: Duration, to: Duration, paint: Paint) {
        // One pixel of bad news would be easy to miss.
        let margin = usize::from(paint >= Paint::Lost);
        let (first, last) = (self.column(from).saturating_sub(margin), self.column(to) + margin);
        let lane = &mut self.lanes[self.workers[hold.worker.as_str()] % MAX_LANES];
        for pixel in lane.iter_mut().take(last + 1).skip(first) {
            *pixel = Some(paint).max(*pixel);
        }
    }

    fn bottom(&self) -> usize {
        TOP + self.lanes.len() * LANE_HEIGHT + 8
    }

    fn draw_faults(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by_column: BTreeMap<_, _> = self.faults.iter().map(|fault| (self.column(fault.began), fault)).collect();
        let mut next_label = 0;
        for (column, fault) in by_column {
            let (x, height) = (LEFT + column, self.bottom() - TOP + 6);
            let width = self.column(fault.ended).saturating_sub(column).max(1);
            let (y, label) = (TOP - 6, text(&fault.label, 30));
            writeln!(
                f,
                r##"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="#ececec"><title>{label}</title></rect><path d="M{x} {y}v{height}" stroke="#999"/>"##
            )?;
            if column >= next_label {
                writeln!(
                    f,
                    r#"<text transform="translate({} {}) rotate(-40)" font-size="10">{label}</text>"#,
                    x + 2,
                    y - 3
                )?;
                next_label = column + FAULT_LABEL_SPACING;
            }
        }
        Ok(())
    }

    fn draw_lanes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let middle = |lane: usize| TOP + lane * LANE_HEIGHT + LANE_HEIGHT / 2;
        for (worker, &lane) in self.workers.iter().filter(|(_, place)| **place < MAX_LANES) {
            let label = match (self.workers.len() - lane - 1) / MAX_LANES {
                0 => text(worker, 20),
                others => format!("{} +{others}", text(worker, 14)),
            };
            writeln!(f, r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#, LEFT - 8, middle(lane) + 4)?;
        }
        for (paint, colour, _) in LEGEND {
            write!(f, r#"<path stroke="{colour}" stroke-width="12" d=""#)?;
            for (lane, pixels) in self.lanes.iter().enumerate() {
                let mut x = LEFT;
                for run in pixels.chunk_by(PartialEq::eq) {
                    if run[0] == Some(paint) {
                        write!(f, "M{x} {}h{}", middle(lane), run.len())?;
                    }
                    x += run.len();
                }
            }
            writeln!(f, r#""/>"#)?;
        }
        Ok(())
    }

    fn draw_axis_and_legend(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let y = self.bottom();
        writeln!(f, r##"<path d="M{LEFT} {y}h{PLOT_WIDTH}" stroke="#444"/>"##)?;
        let round_steps =
            (0..19).flat_map(|power| [1, 2, 5].map(|digit| Duration::from_nanos(digit * 10u64.pow(power))));
        let step = round_steps.into_iter().find(|step| *step * 12 > self.span).unwrap_or(self.span);
        for time in (0..).map(|tick| step * tick).take_while(|time| *time <= self.span) {
            let x = LEFT + self.column(self.start + time);
            writeln!(
                f,
                r##"<path d="M{x} {y}v5" stroke="#444"/><text x="{x}" y="{}" text-anchor="middle">{}</text>"##,
                y + 18,
                if time.is_zero() { "0".into() } else { format!("{time:?}") }
            )?;
        }
        let keys = LEGEND.map(|(_, colour, meaning)| (colour, meaning));
        for ((colour, meaning), x) in keys.into_iter().chain([("#ececec", "fault")]).zip((LEFT..).step_by(110)) {
            writeln!(
                f,
                r#"<path d="M{x} {}h16" stroke="{colour}" stroke-width="12"/><text x="{}" y="{}">{meaning}</text>"#,
                y + 40,
                x + 22,
                y + 44
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, height) = (LEFT + PLOT_WIDTH + 150, self.bottom() + 60);
        let report = self.report.to_string();
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{LEFT}" y="24" font-size="14" font-weight="bold">{}</text>"##,
            report.lines().next().unwrap_or_default()
        )?;
        self.draw_faults(f)?;
        self.draw_lanes(f)?;
        self.draw_axis_and_legend(f)?;
        writeln!(f, "</svg>")
    }
}

fn end(hold: &Hold) -> Duration {
    hold.valid_until.unwrap_or(hold.entered)
}

/// Any text as XML content, cut to `limit` characters.
fn text(raw: &str, limit: usize) -> String {
    let mut escaped = String::new();
    for character in raw.chars().take(limit) {
        match character {
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            '<' | '>' | '&' => _ = write!(escaped, "&#{};", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped + if raw.chars().count() > limit { "…" } else { "" }
}
