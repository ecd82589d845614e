use std::error::Error as _;
use std::io;
use std::panic::UnwindSafe;
use std::time::Duration;

use leasehold::redis::{ParsingError, pipe};
use leasehold::{Client, Error, Loss};

use crate::support::*;

on_topologies! { [single], World::steady: an_error_gives_its_cause_as_its_source }

fn same_after_cloning(error: &(impl Clone + Eq + Send + Sync + UnwindSafe)) -> bool {
    error.clone() == *error
}

async fn an_error_gives_its_cause_as_its_source(world: World) {
    let client = world.client().await;
    let unreadable = client.fenced::<(u8,)>("key", 1.into(), pipe().set("key", 1)).await.unwrap_err();
    assert!(unreadable.source().unwrap().is::<ParsingError>(), "{unreadable:?}");
    assert!(client.mutex("").lock().await.unwrap_err().source().is_none());

    world.node(0).kill();
    let refused = Client::connect(world.address()).await.unwrap_err();
    let cause = refused.source().and_then(|source| source.downcast_ref::<io::Error>());
    assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::ConnectionRefused), "{refused:?}");
    assert!(same_after_cloning(&refused));
}

#[test]
fn codes_are_as_documented() {
    let (name, message) = (String::new, String::new);
    let errors = [
        (Error::Invalid { message: message(), source: None }, "invalid"),
        (Error::Unsupported { message: message() }, "unsupported"),
        (Error::PermitMismatch { name: name(), asked: 1, in_use: 2 }, "permit_mismatch"),
        (Error::Unreachable { message: message(), source: None }, "unreachable"),
        (Error::Unfit { message: message() }, "unfit"),
        (Error::UnsafeMix { lease: LEASE, grace: LEASE / 2 }, "unsafe_mix"),
        (Error::Denied { message: message() }, "denied"),
        (Error::Recovering { opens_in: Duration::ZERO, cause: leasehold::GraceCause::Flush }, "recovering"),
        (Error::Lost { name: name(), reason: Loss::Taken }, "lost"),
        (Error::Foreign { name: name() }, "foreign"),
        (Error::Fenced { resource: name(), token: 1.into(), seen: 2.into() }, "fenced"),
        (Error::WriteFailed { index: 0, code: name(), applied: 0, message: message() }, "write_failed"),
        (Error::ReplyUnreadable { message: message(), source: None }, "reply_unreadable"),
        (Error::OutcomeUnknown { message: message(), source: None }, "outcome_unknown"),
        (Error::Overloaded { limit: 1 }, "overloaded"),
        (Error::Exhausted { message: message(), source: None }, "exhausted"),
        (Error::NotReserved { name: message(), token: 1.into() }, "not_reserved"),
        (Error::Closed, "closed"),
    ];
    for (error, code) in errors {
        assert_eq!(error.code(), code);
    }
    let losses = [Loss::Expired, Loss::Taken, Loss::Revoked, Loss::Closed, Loss::Forked, Loss::Released];
    assert_eq!(losses.map(Loss::code), ["expired", "taken", "revoked", "closed", "forked", "released"]);
    assert_eq!(Loss::Overtime.code(), "overtime");
}
