//! Names as keys. Every key of ours but a lock's own begins with [`RESERVED_PREFIX`], which no lock key may.

use std::sync::Arc;
use std::time::Duration;

use super::lazy::Lazy;
use crate::settings::{Settings, Topology, check_label};
use crate::{Error, Mode};

pub(crate) const RESERVED_PREFIX: &str = "leasehold:{";
pub(crate) const SLOTS: u16 = 16_384;
const LONGEST_NAME: usize = 1024;
const MOST_PERMITS: u32 = 1_000_000;
const LEAST_LONGEST_HOLD: Duration = Duration::from_millis(10);

/// What a caller asks for: a name, and the terms on which to hold it. It has passed every limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub key: Arc<str>,
    pub prefix_length: usize,
    /// Zero outside Cluster.
    pub slot: u16,
    pub mode: Mode,
    pub lease: Duration,
    /// Shown in place of the client's label. In an election it is the candidate's value.
    pub label: Option<Arc<str>>,
    pub is_candidate: bool,
    /// How long after its grant a guard is lost.
    pub longest_hold: Option<Duration>,
    pub privilege: Option<Privilege>,
}

/// What an acquire may do that others may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Privilege {
    /// Take over the reservation with this token, and nothing else.
    Resume { token: u64 },
    /// Wait for holders that gave this other count of permits.
    ChangeCount { former: u32 },
    /// Pass the queue while readers hold the name.
    JoinReaders,
}

impl Claim {
    pub fn new(settings: &Settings, name: &str, mode: Mode) -> Result<Self, Error> {
        if name.is_empty() || name.len() > LONGEST_NAME {
            return Err(Error::invalid(format!(
                "a lock name must be 1 to {LONGEST_NAME} bytes long, and this one has {}; \
                 name the thing to protect, or use a hash of a long name",
                name.len()
            )));
        }
        let key: Arc<str> = [&settings.prefix, name].concat().into();
        if key.starts_with(RESERVED_PREFIX) {
            return Err(Error::invalid(format!(
                "keys that begin with {RESERVED_PREFIX:?} hold leasehold's own data; choose another prefix or name"
            )));
        }
        check_mode(settings, name, mode)?;
        let slot = slot_in(settings.topology, &key);
        Ok(Self {
            key,
            prefix_length: settings.prefix.len(),
            slot,
            mode,
            lease: settings.lease,
            label: None,
            is_candidate: false,
            longest_hold: None,
            privilege: None,
        })
    }

    /// A claim that only leads to a slot.
    pub fn probe(settings: &Settings, slot: u16) -> Result<Self, Error> {
        Ok(Self { slot, ..Self::new(settings, "probe", Mode::Exclusive)? })
    }

    pub fn with_label(self, label: &str) -> Result<Self, Error> {
        check_label("a label", label)?;
        Ok(Self { label: Some(label.into()), ..self })
    }

    pub fn for_candidate(self, value: &str) -> Result<Self, Error> {
        check_label("an election value", value)?;
        Ok(Self { label: Some(value.into()), is_candidate: true, ..self })
    }

    pub fn with_longest_hold(self, limit: Duration) -> Result<Self, Error> {
        if limit < LEAST_LONGEST_HOLD {
            return Err(Error::invalid(format!(
                "a longest hold of {limit:?} could end before the work begins; use {LEAST_LONGEST_HOLD:?} or more"
            )));
        }
        Ok(Self { longest_hold: Some(limit), ..self })
    }

    pub fn not_reserved(&self, token: u64) -> Error {
        Error::NotReserved { name: self.name().to_owned(), token: token.into() }
    }

    pub fn name(&self) -> &str {
        &self.key[self.prefix_length..]
    }

    /// Whether a hold on these terms can pass to a caller of the same name who asked for `other`.
    ///
    /// Shared holders cannot, as their tokens would fall, nor can leaders, whose term Redis must show. A pass
    /// leaves the record in Redis and the ticket as they are, so their terms must be the same.
    pub fn passes_to(&self, other: &Self) -> bool {
        let passable = |claim: &Self| claim.mode == Mode::Exclusive && !claim.is_candidate && claim.privilege.is_none();
        let same_terms =
            (self.lease, self.longest_hold, &self.label) == (other.lease, other.longest_hold, &other.label);
        passable(self) && passable(other) && same_terms
    }
}

fn check_mode(settings: &Settings, name: &str, mode: Mode) -> Result<(), Error> {
    let Mode::Permits { taken, of } = mode else { return Ok(()) };
    if matches!(settings.topology, Topology::Quorum(_)) {
        Err(Error::Unsupported {
            message: "independent servers cannot agree on a count of permits; \
                      use a semaphore on one server, Sentinel or Cluster"
                .into(),
        })
    } else if !(1..=MOST_PERMITS).contains(&of) {
        Err(Error::invalid(format!("semaphore {name:?} has {of} permits; give it 1 to {MOST_PERMITS}")))
    } else if !(1..=of).contains(&taken) {
        Err(Error::invalid(format!("semaphore {name:?} has {of} permits, so ask for 1 to {of} of them, not {taken}")))
    } else {
        Ok(())
    }
}

/// Outside Cluster there is only slot zero.
pub(crate) fn slot_in(topology: Topology, key: &str) -> u16 {
    if topology == Topology::Cluster { slot_of(key.as_bytes()) } else { 0 }
}

/// The slot of a table, if `key` is that of one.
pub(crate) fn slot_of_table(topology: Topology, key: &str) -> Option<u16> {
    key.starts_with(RESERVED_PREFIX).then(|| slot_in(topology, key))
}

/// The Cluster slot of a key: that of its hash tag, or of all of it if the tag is missing or empty.
pub(crate) fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?])
    });
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed) % SLOTS
}

/// The lowest number whose digits hash to `slot`. As a hash tag it puts a key there, whatever braces follow.
pub(crate) fn tag_of(slot: u16) -> u32 {
    static TAGS: Lazy<Vec<u32>> = Lazy::new(|| {
        const HIGHEST_TAG: u32 = 109_757;
        let mut tags = vec![0; usize::from(SLOTS)];
        for tag in (0..=HIGHEST_TAG).rev() {
            tags[usize::from(slot_of(itoa::Buffer::new().format(tag).as_bytes()))] = tag;
        }
        tags
    });
    TAGS[usize::from(slot % SLOTS)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag_that_leads_to_it() {
        for slot in 0..SLOTS {
            let key = format!("{RESERVED_PREFIX}{}}}:queue:lock:{{other}}", tag_of(slot));
            assert_eq!(slot_of(key.as_bytes()), slot);
        }
    }

    #[test]
    fn hash_tags_follow_the_cluster_rules() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"{a}b}"), slot_of(b"a"));
        assert_eq!(slot_of(b"{{a}}"), slot_of(b"{a"));
        assert_ne!(slot_of(b"{}{a}"), slot_of(b"a"));
    }
}
