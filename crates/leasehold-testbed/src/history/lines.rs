//! The file format. Whatever a name holds, it stays one field of one line.

use super::{Ending, FaultSpan, Hold, Log, Mode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::str::FromStr;
use std::time::Duration;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const ENDINGS: [(Ending, &str); 3] = [(Ending::Open, "open"), (Ending::Released, "released"), (Ending::Lost, "lost")];

pub(super) fn of_hold(hold: &Hold) -> String {
    let mode = match hold.mode {
        Mode::Exclusive => "exclusive".into(),
        Mode::Shared => "shared".into(),
        Mode::Permits { held, of } => format!("{held}/{of}"),
    };
    format!(
        "hold {} {} {mode} {} {} {} {} {}\n",
        utf8_percent_encode(&hold.worker, ESCAPED),
        utf8_percent_encode(&hold.name, ESCAPED),
        or_dash(hold.token),
        hold.asked.as_nanos(),
        hold.entered.as_nanos(),
        or_dash(hold.valid_until.map(|time| time.as_nanos())),
        ENDINGS[hold.ending as usize].1,
    )
}

pub(super) fn of_fault(fault: &FaultSpan) -> String {
    let label = utf8_percent_encode(&fault.label, ESCAPED);
    format!("fault {label} {} {}\n", fault.began.as_nanos(), fault.ended.as_nanos())
}

fn or_dash(number: Option<impl Display>) -> String {
    number.map_or("-".into(), |number| number.to_string())
}

pub(super) fn parse(lines: impl Iterator<Item = io::Result<String>>) -> io::Result<Log> {
    let mut log = Log::default();
    let mut places = HashMap::new();
    for (line, number) in lines.zip(1..) {
        let line = line?;
        let fields: Vec<_> = line.split(' ').collect();
        if let Some(hold) = parse_hold(&fields) {
            let identity = (hold.worker.clone(), hold.name.clone(), hold.entered);
            let place = *places.entry(identity).or_insert(log.holds.len());
            match log.holds.get_mut(place) {
                Some(earlier) => *earlier = hold,
                None => log.holds.push(hold),
            }
        } else if let Some(fault) = parse_fault(&fields) {
            log.faults.push(fault);
        } else {
            let problem = format!("line {number} is neither a hold nor a fault: {line:?}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
    }
    Ok(log)
}

fn parse_hold(fields: &[&str]) -> Option<Hold> {
    let &["hold", worker, name, mode, token, asked, entered, valid_until, ending] = fields else {
        return None;
    };
    let mode = match mode {
        "exclusive" => Mode::Exclusive,
        "shared" => Mode::Shared,
        permits => {
            let (held, of) = permits.split_once('/')?;
            Mode::Permits { held: held.parse().ok()?, of: of.parse().ok()? }
        }
    };
    Some(Hold {
        worker: text(worker)?,
        name: text(name)?,
        mode,
        token: optional(token).ok()?,
        asked: time(asked)?,
        entered: time(entered)?,
        valid_until: optional(valid_until).ok()?.map(Duration::from_nanos),
        ending: ENDINGS.iter().find(|(_, word)| *word == ending)?.0,
    })
}

fn parse_fault(fields: &[&str]) -> Option<FaultSpan> {
    let &["fault", label, began, ended] = fields else {
        return None;
    };
    Some(FaultSpan { label: text(label)?, began: time(began)?, ended: time(ended)? })
}

fn text(field: &str) -> Option<String> {
    Some(percent_decode_str(field).decode_utf8().ok()?.into_owned())
}

fn time(field: &str) -> Option<Duration> {
    field.parse().ok().map(Duration::from_nanos)
}

fn optional<T: FromStr>(field: &str) -> Result<Option<T>, T::Err> {
    (field != "-").then(|| field.parse()).transpose()
}
