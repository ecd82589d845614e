use leasehold::{Error, Loss, Mode, Status, Token};
use serde_json::{from_value, json};

use crate::support::*;

on_topologies! { [single], World::steady: a_status_has_the_commands_json_and_is_read_back }

async fn a_status_has_the_commands_json_and_is_read_back(world: World) {
    let client = world.client().await;
    let guard = client.semaphore("exports", 3).with_label("big").acquire_many(2).await.unwrap();
    let status = client.status("exports").await.unwrap();
    let holder = &status.holders[0];
    let expected = json!({
        "name": "exports", "prefix": "lock:", "finished": [], "last_run": null,
        "holders": [{
            "token": guard.token().get(), "mode": "permits", "permits": { "taken": 2, "of": 3 },
            "host": holder.host, "pid": std::process::id(), "label": "big", "revoked": false, "state": "running",
            "age_ms": holder.age.as_millis(), "time_left_ms": holder.time_left.as_millis(),
        }],
        "waiters": [], "waiter_count": 0, "foreign": null, "grace_left_ms": null, "grace_cause": null,
    });
    assert_eq!(json!(status), expected);
    assert_eq!(from_value::<Status>(expected).unwrap(), status);
}

#[test]
fn small_values_have_fixed_forms() {
    assert_eq!(json!((Token::from(7), Loss::Expired)), json!([7, "expired"]));
    assert_eq!(json!(Error::Closed), json!({ "code": "closed", "message": Error::Closed.to_string() }));
    assert_eq!(json!(Mode::Shared), json!({ "mode": "shared", "permits": null }));
    assert_eq!(from_value::<Mode>(json!(Mode::Shared)).unwrap(), Mode::Shared);
    for mode in ["permits", "other"] {
        assert!(from_value::<Mode>(json!({ "mode": mode })).unwrap_err().to_string().contains("must be"));
    }
}
