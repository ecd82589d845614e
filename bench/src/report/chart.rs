//! The chart: a panel of bars for each workload with peers, each on its own linear scale from zero.

use super::Section;
use crate::plan::contenders::Role;
use crate::results::Metric;
use std::fmt::{self, Write};

const PANEL_WIDTH: usize = 560;
const LABEL_WIDTH: f64 = 250.0;
const BAR_WIDTH: f64 = 230.0;
const LINE: usize = 17;
const TOP: usize = 56;

const STYLE: &str = "text{font:12px sans-serif;fill:#222}.title{font-weight:bold;font-size:14px}\
    .note{fill:#666;font-size:11px}line{stroke:#222}";

pub fn render(sections: &[Section]) -> Result<String, fmt::Error> {
    let (mut body, mut heights) = (String::new(), [TOP; 2]);
    for section in sections.iter().filter(|section| section.rows.iter().any(|row| row.role.is_peer())) {
        let column = usize::from(heights[1] < heights[0]);
        writeln!(body, r#"<g transform="translate({} {})">"#, column * PANEL_WIDTH, heights[column])?;
        panel(&mut body, section)?;
        writeln!(body, "</g>")?;
        heights[column] += (section.rows.len() + 3) * LINE;
    }
    let (width, height) = (2 * PANEL_WIDTH, heights[0].max(heights[1]));
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>
<text x="12" y="24">Grants a second: longer is better. Bars are medians; lines run from the lowest round to the highest. Pale bars are peers away from their defaults.</text>
{body}</svg>
"#
    ))
}

fn panel(out: &mut String, Section { workload, rows, .. }: &Section) -> fmt::Result {
    writeln!(out, r#"<text class="title" x="12">{}</text>"#, workload.name)?;
    writeln!(out, r#"<text class="note" x="12" y="15">{}</text>"#, workload.about.replace('`', ""))?;
    let spreads = rows.iter().filter_map(|row| row.spread(Metric::Rate));
    let scale = BAR_WIDTH / spreads.map(|spread| spread.most).fold(0.0, f64::max);
    for (index, row) in rows.iter().enumerate() {
        let y = (index + 2) * LINE;
        writeln!(out, r#"<text x="{}" y="{y}" text-anchor="end">{}</text>"#, LABEL_WIDTH - 6.0, row.label)?;
        let Some(spread) = row.spread(Metric::Rate) else {
            writeln!(out, r#"<text class="note" x="{LABEL_WIDTH}" y="{y}">failed or did not finish</text>"#)?;
            continue;
        };
        let paint = match row.role {
            Role::Ours => r##"fill="#0b72c9""##,
            Role::TaskPeer | Role::ThreadPeer => r##"fill="#8d959e""##,
            Role::Tuned => r##"fill="#d3d8dd""##,
            Role::Limit => r##"fill="none" stroke="#8d959e" stroke-dasharray="3 2""##,
        };
        let (top, middle, length) = (y - 10, y - 4, spread.median * scale);
        let [from, to] = [spread.least, spread.most].map(|rate| LABEL_WIDTH + rate * scale);
        writeln!(out, r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="12" {paint}/>"#)?;
        writeln!(out, r#"<line x1="{from:.1}" x2="{to:.1}" y1="{middle}" y2="{middle}"/>"#)?;
        writeln!(out, r#"<text x="{:.1}" y="{y}">{}</text>"#, to + 5.0, Metric::Rate.show(spread.median))?;
    }
    Ok(())
}
