//! A holder or waiter as Redis stores it. `lua/record.lua` gives the format.

use std::borrow::Cow;

use crate::{HolderState, Mode};

/// What the id of a finished run's record begins with.
const FINISHED: &str = "0000000000000001";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub id: String,
    /// A quorum node's offer, which no caller has seen.
    pub offered: bool,
    pub revoked: bool,
    pub state: HolderState,
    pub mode: Mode,
    pub token: u64,
    pub since_ms: u64,
    pub expires_ms: u64,
    pub pid: u32,
    pub host: String,
    pub label: String,
}

impl Record {
    pub fn is_reservation(&self) -> bool {
        self.state == HolderState::Reserved && self.mode == Mode::Exclusive
    }

    pub fn decode(text: &str) -> Option<Self> {
        let fields: Vec<&str> = text.splitn(11, ' ').collect();
        let ["lh2", owner, state, mode, _epoch, token, since_ms, expires_ms, pid, host, label] = fields[..] else {
            return None;
        };
        Some(Self {
            id: format!("lh2 {owner}"),
            offered: state == "o",
            revoked: state == "r",
            state: match state {
                "p" if owner.starts_with(FINISHED) => HolderState::Finished,
                "p" => HolderState::Reserved,
                _ => HolderState::Running,
            },
            mode: Mode::from_code(mode)?,
            token: token.parse().ok()?,
            since_ms: since_ms.parse().ok()?,
            expires_ms: expires_ms.parse().ok()?,
            pid: pid.parse().ok()?,
            host: host.to_owned(),
            label: label.to_owned(),
        })
    }
}

impl Mode {
    pub(super) fn code(self) -> Cow<'static, str> {
        match self {
            Self::Exclusive => "x".into(),
            Self::Shared => "s".into(),
            Self::Permits { taken, of } => format!("{taken}/{of}").into(),
        }
    }

    fn from_code(code: &str) -> Option<Self> {
        Some(match code {
            "x" => Self::Exclusive,
            "s" => Self::Shared,
            _ => {
                let (taken, of) = code.split_once('/')?;
                Self::Permits { taken: taken.parse().ok()?, of: of.parse().ok()? }
            }
        })
    }
}
