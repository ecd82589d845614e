//! No input makes a decoder panic, and no reply that a decoder accepts makes the engine panic.
//!
//! Inputs are valid ones with up to a few edits, and noise. The seed is fixed; `PROPTEST_CASES` runs more.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use redis::Value::{self, Array, Int};

use crate::engine::{Action, Engine, Failure, SlotRange};
use crate::settings::{Settings, Topology};
use crate::store::{
    Batch, Claim, Inspection, News, Op, PrimaryInfo, Progress, Push, Record, Records, Reply, SLOTS, Store, Verb,
    differences,
};
use crate::time::Time;
use crate::topology::{Address, Endpoint, report_of};
use crate::{Builder, Mode, Status};

const RECORD: &str =
    "lh2 00000000000000010000000100000001 h 2/5 17 1767225600000000 1767225600000 1767225615000 42 web-1 a label";
const PUSHES: &[&str] = &[
    "granted 0000000100000001 7 1767225600000000 64 lock:a",
    "nudge 0000000100000001 lock:a",
    "revoked 0000000100000001 lock:a",
    "changed lock:a",
];
const NODES: &str = "\
    aa 127.0.0.1:7000@17000,one.test myself,master - 0 0 1 connected 0-5460 5461 [5462->-bb]\n\
    bb ::1:7001@17001,,tls-port=0,shard-id=1 master,fail? - 0 1 2 connected 5462-16383\n\
    cc :7002@17002 slave aa 0 1 1 connected\n\
    dd :0@0 master,noaddr - 0 1 0 disconnected\n";
const ADDRESSES: &[&str] = &[
    "redis://app:p%40ss@[::1]:6379/2?lease=5s&grace=1m%2030s&prefix=a:&mirror=off",
    "redis+unix://:pass@/run/redis.sock?db=1&label=x",
    "redis+sentinel://a:1,b/service/3?sentinel_username=u&sentinel_password=p&grace=off",
    "redis+cluster://a:1,b:2",
    "redis+quorum://a,b,c",
    "unix:/run/redis.sock?user=app&pass=p+%40&protocol=3",
    "valkey://:1,ssl=true@a",
];
#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    "", " ", "\n", "\0", "é", "💥", "-", "+", "/", ":", ",", "@", "%", "%ff", "?", "&", "=", "[", "]", "0", "-1", "16383",
    "16384", "65535", "65536", "4294967295", "9007199254740991", "18446744073709551615", "99999999999999999999",
    "myself", "years", "1.5e308",
];
const NUMBERS: &[i64] = &[i64::MIN, -2, -1, 0, 1, 2, 3, 64, 65_536, u32::MAX as i64, (1 << 53) - 1, 1 << 53, i64::MAX];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "granted", "busy", "foreign", "closed", "mismatch", "lost", "revoked", "deferred", "migrating", "late", "stale",
    "unsafe",
];

fn bulk(text: &str) -> Value {
    Value::BulkString(text.into())
}

/// One of `valid` with some of its stretches replaced, or noise.
fn near(valid: &[&str]) -> impl Strategy<Value = String> + use<> {
    let valid: Vec<String> = valid.iter().map(|&text| text.to_owned()).collect();
    let edited = (select(valid), vec((any::<Index>(), 0..6usize, select(SCRAPS)), 0..4)).prop_map(|(text, edits)| {
        let mut letters: Vec<char> = text.chars().collect();
        for (place, length, scrap) in edits {
            let start = place.index(letters.len() + 1);
            letters.splice(start..letters.len().min(start + length), scrap.chars());
        }
        letters.into_iter().collect()
    });
    prop_oneof![8 => edited, 1 => vec(select(SCRAPS), 0..24).prop_map(|scraps| scraps.concat()), 1 => any::<String>()]
}

fn noise() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        6 => select(NUMBERS).prop_map(Int),
        2 => select(WORDS).prop_map(bulk),
        2 => select(SCRAPS).prop_map(bulk),
        1 => near(&[RECORD]).prop_map(|text| bulk(&text)),
        1 => vec(any::<u8>(), 0..8).prop_map(Value::BulkString),
        1 => prop_oneof![Just(Value::Nil), any::<f64>().prop_map(Value::Double)],
    ];
    let tree = leaf.clone().prop_recursive(3, 16, 7, |inner| {
        prop_oneof![vec(inner.clone(), 0..8).prop_map(Array), vec((inner.clone(), inner), 0..3).prop_map(Value::Map)]
    });
    prop_oneof![3 => leaf, 1 => tree]
}

/// The way to a part of a reply, and what replaces it or else that it is left out.
type Edit = (Vec<Index>, Option<Value>);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    vec((vec(any::<Index>(), 0..12), prop::option::weighted(0.9, noise())), 0..3)
}

fn edit(value: &mut Value, way: &[Index], new: &Option<Value>) {
    match (value, way, new) {
        (Array(parts), [last], None) if !parts.is_empty() => drop(parts.remove(last.index(parts.len()))),
        (Array(parts), [step, rest @ ..], _) if !parts.is_empty() => edit(step.get_mut(parts), rest, new),
        (Value::Map(pairs), [step, rest @ ..], _) if !pairs.is_empty() => edit(&mut step.get_mut(pairs).1, rest, new),
        (value, _, Some(new)) => *value = new.clone(),
        _ => {}
    }
}

fn edited(mut value: Value, edits: &[Edit]) -> Value {
    edits.iter().for_each(|(way, new)| edit(&mut value, way, new));
    value
}

fn settings(topology: Topology) -> Settings {
    let (prefix, lease) = ("lock:".to_owned(), Duration::from_secs(15));
    Settings { topology, prefix, label: String::new(), lease, grace: Some(lease), mirror: true }
}

/// What the script could answer. `word` picks the outcome of the first operation, or the usual one.
fn reply_to(batch: &Batch, word: Option<&str>) -> Value {
    let mut reply = vec![Array(vec![Int(100), bulk("flush")]), Int(1_767_225_600_000_000), Int(64)];
    let refusal = word.filter(|word| ["late", "stale"].contains(word));
    reply.extend(batch.ops.iter().map(|_| refusal.map_or(bulk("17"), bulk)));
    let fields = match word {
        Some("granted") => vec![Int(1_767_225_600_000_001), Int(1)],
        Some("busy" | "foreign" | "closed") => vec![Int(100), bulk(RECORD)],
        Some("unsafe") => vec![Int(60_000), Int(15_000)],
        Some("mismatch") => vec![Int(4)],
        _ => Vec::new(),
    };
    reply.extend(word.filter(|_| refusal.is_none()).map(|word| Array([vec![Int(1), bulk(word)], fields].concat())));
    Array(reply)
}

fn batch() -> Batch {
    let op = |(name, verb)| Op {
        serial: 1,
        ticket: Default::default(),
        claim: Claim::new(&settings(Topology::Cluster), name, Mode::Exclusive).unwrap().into(),
        verb,
    };
    let (acquire, renew) = (Verb::Acquire { wait: true, span: 64 }, Verb::Renew { token: 1, span: 1, epoch: 17 });
    let ops = [("{a}1", renew), ("{a}2", acquire), ("{b}", acquire)].map(op).to_vec();
    Batch { node: 0, request: 1, primary: PrimaryInfo::default(), alone: false, asking: false, repeats: false, ops }
}

fn inspection() -> Value {
    let entries = || Array(vec![bulk(RECORD); 2]);
    let snapshot = |extra: [Value; 3]| {
        let table = Array(vec![Array(vec![Int(100), bulk("flush")]), Int(15_000), Int(15_000), bulk("fine")]);
        Array(vec![table, Int(1), Int(-1), entries(), entries(), Int(1), Array(extra.into()), bulk("7 7 5 0 9 web-1")])
    };
    let (counted, page) = (snapshot([Int(9), Int(9), Int(1)]), snapshot([bulk(&RECORD[..36]), bulk("1 0"), Int(0)]));
    Array(vec![Int(1_767_225_600_000), counted.clone(), bulk("moved"), page, counted])
}

fn sentinel_answers() -> Value {
    let map = |pairs: &[(&str, &str)]| Value::Map(pairs.iter().map(|&(key, value)| (bulk(key), bulk(value))).collect());
    Array(vec![
        Array(vec![bulk("127.0.0.1"), bulk("6379")]),
        map(&[("config-epoch", "3"), ("down-after-milliseconds", "5000")]),
        Array(vec![map(&[("ip", "::1"), ("port", "26379"), ("runid", "bb")])]),
        bulk("aa"),
    ])
}

/// Whether a witness's answers are accepted. If they are, its slots must be fit for the engine's binary search.
fn testifies(topology: Topology, answers: &[Value]) -> bool {
    let asked = Endpoint::Tcp { host: "seed".into(), port: 1 };
    report_of(topology, &asked, answers).is_ok_and(|report| {
        assert!(report.members.contains_key(&report.witness));
        assert!(report.ranges.iter().all(|range| range.first <= range.last && range.last < SLOTS));
        assert!(report.ranges.is_sorted_by(|a, b| a.last < b.first));
        true
    })
}

/// What happens between two polls of the engine.
#[derive(Debug)]
struct Step {
    word: Option<&'static str>,
    edits: Vec<Edit>,
    /// A hand-off's token and span.
    push: Option<(i64, i64)>,
    release: bool,
    pause: Duration,
}

fn step() -> impl Strategy<Value = Step> {
    let push = prop::option::weighted(0.3, (select(NUMBERS), select(NUMBERS)));
    let pause = select(&[0, 0, 0, 1, 100, 3_000, 20_000][..]).prop_map(Duration::from_millis);
    (prop::option::weighted(0.4, select(WORDS)), edits(), push, any::<bool>(), pause)
        .prop_map(|(word, edits, push, release, pause)| Step { word, edits, push, release, pause })
}

/// Returns how many callers were granted.
fn drive_engine(topology: Topology, steps: &[Step]) -> usize {
    let (settings, mut now) = (settings(topology), Time::ZERO + Duration::from_secs(1000));
    let (mut engine, mut actions, mut grants) = (Engine::new(&settings, 1), Vec::new(), 0);
    let wanted = [("a", Mode::Exclusive); 4].into_iter().chain([("b", Mode::Shared), ("c", Mode::Exclusive)]);
    let request = |(name, mode)| {
        let wait = if name == "c" { Duration::ZERO } else { Duration::MAX };
        engine
            .request(Arc::new(Claim::new(&settings, name, mode).unwrap()), crate::engine::WaitMode::of(wait, now), now)
            .unwrap()
    };
    let mut callers: Vec<_> = wanted.map(request).collect();
    for step in steps {
        engine.poll(now, &mut actions);
        for action in actions.drain(..) {
            match action {
                Action::Connect(node, _) => engine.on_link_up(node, now),
                Action::Disconnect(_) | Action::Retire(_) | Action::Call(_) => {}
                Action::Round(_) => {
                    engine.on_round(Ok(vec![SlotRange { first: 0, last: SLOTS - 1, node: 0, term: 1 }]), now)
                }
                Action::Send(batch) => {
                    let reply = Reply::decode(&batch, &edited(reply_to(&batch, step.word), &step.edits));
                    engine.on_reply(&batch, reply.ok_or(Failure::Node(Some(crate::Error::odd_reply()))), now);
                    for (op, (token, span)) in batch.ops.iter().zip(step.push) {
                        let message =
                            format!("granted {:x} {} {token} {span} {}", op.serial, batch.request, op.claim.key);
                        Push::decode(message.as_bytes()).inspect(|push| engine.on_push(batch.node, push, now));
                    }
                }
            }
        }
        callers.retain(|&caller| {
            let granted = step.release && matches!(engine.outcome(caller, Waker::noop()), Poll::Ready(Ok(Some(_))));
            granted.then(|| engine.dismiss(caller, now));
            grants += usize::from(granted);
            !granted
        });
        now = now + step.pause;
    }
    engine.close(true, now);
    callers.into_iter().for_each(|caller| engine.dismiss(caller, now));
    engine.poll(now, &mut actions);
    grants
}

const TOPOLOGIES: &[Topology] = &[Topology::Single, Topology::Sentinel, Topology::Cluster, Topology::Quorum(3)];

/// Edits of an input that is refused anyway would reach nothing.
#[test]
fn the_unedited_inputs_are_accepted() {
    assert!(Record::decode(RECORD).is_some());
    assert!(PUSHES.iter().all(|push| Push::decode(push.as_bytes()).is_some()));
    assert!(ADDRESSES.iter().all(|address| Builder::new(address).assemble().is_ok()));
    assert!(WORDS.iter().all(|word| Reply::decode(&batch(), &reply_to(&batch(), Some(word))).is_some()));
    assert!(Inspection::decode(&inspection()).is_some());
    assert!(testifies(Topology::Cluster, &[bulk(NODES)]));
    assert!(testifies(Topology::Sentinel, sentinel_answers().as_sequence().unwrap()));
    let calm = || Step { word: None, edits: Vec::new(), push: None, release: true, pause: Duration::from_millis(1) };
    for &topology in TOPOLOGIES {
        assert_eq!(drive_engine(topology, &[(); 24].map(|()| calm())), 6, "{topology:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn records(text in near(&[RECORD])) {
        if let Some(record) = Record::decode(&text) {
            prop_assert!(text.contains(&record.id) && text.ends_with(&record.label));
        }
    }

    #[test]
    fn pushes(message in prop_oneof![4 => near(PUSHES).prop_map(String::into_bytes), 1 => any::<Vec<u8>>()]) {
        if let Some(Push { news: News::Granted { token, span, .. }, .. }) = Push::decode(&message) {
            prop_assert!(token > 0 && token < 1 << 53 && span > 0);
        }
    }

    #[test]
    fn batch_replies(word in prop::option::of(select(WORDS)), edits in edits()) {
        let batch = batch();
        if let Some(reply) = Reply::decode(&batch, &edited(reply_to(&batch, word), &edits)) {
            prop_assert_eq!(reply.answers.len(), batch.ops.len());
        }
    }

    #[test]
    fn inspection_replies(edits in edits(), topology in select(TOPOLOGIES)) {
        let snapshots = Inspection::decode(&edited(inspection(), &edits)).into_iter().flat_map(|Inspection(snapshots)| snapshots);
        let snapshots: Vec<_> = snapshots.flatten().take(topology.copies()).collect();
        let claim = Claim::new(&settings(topology), "name", Mode::Exclusive).unwrap();
        prop_assert_eq!(Status::merge(topology, &claim, &snapshots).0.name, "name");
    }

    #[test]
    fn chore_replies(edits in edits()) {
        let reply = edited(Array(vec![Int(3), bulk("17"), Array(vec![bulk("lock:a")])]), &edits);
        prop_assert!(Progress::decode(&reply).is_some() || !edits.is_empty());
    }

    #[test]
    fn table_pages(field in near(&["lock:a", "leasehold:{2}lock:a"]), record in near(&[RECORD]), edits in edits()) {
        let page = edited(Array(vec![bulk("0"), Array(vec![bulk(&field), bulk(&record)])]), &edits);
        let (store, mut records) = (Store::new(&settings(Topology::Sentinel), 1, 1, "host"), Records::new());
        store.decode_table_page(&page, &mut records);
        prop_assert_eq!(differences(&records, &Records::new()).len(), records.len());
    }

    #[test]
    fn cluster_replies(answer in prop_oneof![8 => near(&[NODES]).prop_map(|nodes| bulk(&nodes)), 1 => noise()]) {
        testifies(Topology::Cluster, &[answer]);
    }

    #[test]
    fn sentinel_replies(edits in edits()) {
        testifies(Topology::Sentinel, edited(sentinel_answers(), &edits).as_sequence().unwrap_or_default());
    }

    /// Assembling a client does no I/O.
    #[test]
    fn addresses(text in near(ADDRESSES)) {
        if let Ok(address) = Address::parse(&text) {
            prop_assert!(address.endpoints.len() >= address.topology.copies());
            let _ = Builder::new(&text).assemble();
        }
    }

    #[test]
    fn odd_replies_in_the_engine(topology in select(TOPOLOGIES), steps in vec(step(), 1..24)) {
        drive_engine(topology, &steps);
    }
}
