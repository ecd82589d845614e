//! Each safety rule is needed: a scene that keeps every promise with the rule breaks one without it.
//!
//! The Lua is edited in place. For rules in Rust, see [`mutants`].

use super::checks::Breach::{self, FalseTrust, Ghost, Loss, Overlap, Stall, Token};
use super::evidence_scenes::*;
use super::mutants::{self, Mutant};
use super::quorum_scenes::*;
use super::scenes::*;
use super::scripts::Scripts;
use super::steps::GRACE;
use super::world::{CLIENTS, Setup, World, ms};
use crate::settings::Shape::{self, Cluster, Quorum, Sentinel, Single};

/// A rule, and how to take it out.
#[derive(Clone, Copy, Debug)]
enum Without {
    Rust(Mutant),
    /// A piece of the batch script, and what to put in its place.
    Lua(&'static str, &'static str),
}
use Without::{Lua, Rust};

fn on(shape: Shape) -> Setup {
    Setup::new(shape, GRACE)
}

fn short_leases(shape: Shape) -> Setup {
    Setup { leases: [GRACE / 5; CLIENTS], ..on(shape) }
}

fn first_lease_short(shape: Shape) -> Setup {
    let mut setup = on(shape);
    setup.leases[0] = GRACE / 5;
    setup
}

fn first_clock_ahead(shape: Shape) -> Setup {
    let mut setup = on(shape);
    setup.skews[0] = GRACE / 2 - ms(1);
    setup
}

/// The seed decides only such things as each message's latency, which no scene may depend on.
fn expect(breach: Option<Breach>, without: Option<Without>, setup: Setup, scene: fn(&mut World)) {
    let scripts = if let Some(Lua(text, new)) = without { Scripts::edited(text, new) } else { Scripts::new() };
    mutants::ACTIVE.set(if let Some(Rust(mutant)) = without { Some(mutant.text()) } else { None });
    for seed in 0..3 {
        let mut world = World::new(setup.clone(), &scripts, seed, true);
        world.warm_up();
        scene(&mut world);
        world.run_for(ms(100));
        world.finish();
        let found = world.violation.map(|violation| violation.breach);
        assert_eq!(found, breach, "without {without:?}:\n{}", world.trace.unwrap_or_default());
    }
}

macro_rules! rules {
    ($($test:ident: $scene:ident, $setup:expr, $without:expr => $breach:ident;)+) => {$(
        #[test]
        fn $test() {
            expect(None, None, $setup, $scene);
            if mutants::ARE_BUILT_IN || matches!($without, Lua(..)) {
                expect(Some($breach), Some($without), $setup, $scene);
            }
        }
    )+};
}

rules! {
    trust_allows_for_drift: holder_is_cut_off, Setup { rates: [0.99; CLIENTS], ..on(Single) },
        Rust(mutants::DRIFT) => Overlap;
    trust_counts_from_the_send: grant_arrives_slowly, on(Single),
        Rust(mutants::SEND_TIME) => Overlap;
    loss_is_final: renewal_is_confirmed_too_late, on(Single),
        Rust(mutants::FINAL_LOSS) => FalseTrust;
    a_hand_off_names_its_request: hand_off_arrives_after_queueing_again, on(Single),
        Rust(mutants::NAMED_REQUEST) => Overlap;
    only_the_owner_releases: release_arrives_after_the_next_grant, on(Single),
        Lua("and sub(value, 1, ID_LENGTH) == sub(argument, 1, ID_LENGTH) then", "then") => Overlap;
    only_the_owner_renews: renewal_arrives_after_the_next_grant, first_lease_short(Single),
        Lua("sub(value, 1, ID_LENGTH) == id and ", "") => Overlap;
    only_the_owner_finds_its_record: holder_is_cut_off, on(Single),
        Lua("lock.sole.id == id and lock.sole or nil", "lock.sole") => Overlap;
    a_late_request_is_refused: acquire_arrives_after_its_release, on(Single),
        Lua("return 'late'", "") => Ghost;
    a_late_request_is_refused_in_cluster: acquire_arrives_after_its_release, on(Cluster),
        Lua("return 'late'", "") => Ghost;
    a_late_renewal_undoes_no_downgrade: renewal_arrives_after_a_downgrade, on(Cluster),
        Lua("own.mode == 'x' and run.mode or own.mode", "run.mode") => Stall;

    a_new_epoch_waits_out_its_grace: restart_empty, on(Single),
        Lua("closed_ms = grace_ms == 0 and 0 or", "closed_ms = 0 or") => Overlap;
    a_new_replication_id_ends_the_epoch: marker_comes_back, on(Single),
        Lua("alive = f[1] == replid", "alive = f[1]") => Overlap;
    a_new_term_ends_the_epoch: slot_moves_away_and_back, on(Cluster),
        Lua("not witnessed or f[2] == term", "true") => Overlap;
    an_eviction_ends_the_epoch: eviction, on(Single),
        Lua("f[3] == evicted and ", "") => Overlap;
    a_first_reset_of_statistics_ends_the_epoch: eviction_is_hidden_on_a_busy_server, on(Single),
        Lua(" and (f[12] or '') == reset", "") => Overlap;
    a_later_reset_of_statistics_ends_the_epoch: eviction_is_hidden_by_a_second_reset, on(Single),
        Lua(" and (tonumber(f[13]) or 0) <= tonumber(time_calls)", "") => Overlap;
    a_replica_confirms_nothing: demoted_primary_takes_writes, on(Single),
        Lua("info_field(info, 'role:') ~= 'master'", "false") => Overlap;
    no_shortcut_after_an_eviction: eviction, on(Single),
        Lua("evicted ~= '0' or ", "") => Overlap;
    no_shortcut_after_a_flush: uncounted_flush, on(Single),
        Lua("match(calls, '^calls=(%d+)') == (counted or '0')", "true") => Overlap;
    no_shortcut_after_a_flush_of_an_older_clients_lock: flush_of_an_epoch_without_a_ledger, on(Single),
        Lua("'flushall flushdb", "'flushdb") => Overlap;
    no_shortcut_if_an_epoch_went_uncounted: uncounted_flush_of_an_uncounted_epoch, on(Single),
        Lua("find(calls, 'rejected_calls=0,', 1, true)", "true") => Overlap;
    no_shortcut_for_a_prefix_that_lost_its_marker: marker_is_deleted_with_the_lock, on(Single),
        Lua("counted and listed and not slot.epoch", "false") => Overlap;
    no_shortcut_after_a_reset_of_statistics: statistics_are_reset_after_a_flush, on(Single),
        Lua(" and not has_run('config|resetstat')", "") => Overlap;
    no_shortcut_for_a_former_replica: uncounted_promotion, on(Single),
        Lua("info_field(history, 'total_net_repl_input_bytes:') == '0'", "true") => Overlap;
    no_shortcut_after_a_promotion: failover_behind_one_address, on(Single),
        Lua("'replicaof slaveof", "'slaveof") => Overlap;
    no_shortcut_under_witnesses: promoted_replica_restarts_while_witnesses_lag, on(Sentinel),
        Lua("if not witnessed and run_id", "if run_id") => Overlap;
    the_shortcut_distrusts_a_second_of_uptime: restart_as_the_second_turns, on(Single),
        Lua("(uptime_s - 1)", "uptime_s") => Overlap;
    no_epoch_cuts_a_grace_period_short: replica_attaches_during_the_grace, on(Single),
        Lua("now_ms < slot.began + grace_ms", "false") => Overlap;
    a_nodes_marker_covers_only_the_slots_it_lists: slot_moves_after_a_flush, on(Cluster),
        Lua("tonumber(first) <= number and number <= tonumber(last)", "true") => Overlap;
    a_nodes_marker_covers_no_slot_twice: slot_is_flushed, on(Cluster),
        Lua("call('HGET', node_key, digits(number)) == node.epoch", "false") => Overlap;
    a_nodes_new_marker_learns_which_slots_are_used: slot_is_flushed_long_after_the_lowest, on(Cluster),
        Lua("node_epoch = try('HGET', node_key, 'epoch')", "") => Overlap;
    a_node_checks_its_own_term_beside_a_live_marker: slot_returns_unnoticed_with_its_marker, on(Cluster),
        Lua("own_term ~= term", "false") => Overlap;
    only_a_fresh_round_begins_an_epoch: client_with_an_old_term_keeps_asking, on(Sentinel),
        Lua("if witnessed and not fresh then", "if false then") => Stall;
    an_unseen_grant_waits_out_the_grace_too: unseen_grant_comes_back, first_clock_ahead(Sentinel),
        Lua("if own and slot.closed_ms > 0 then", "if false then") => Overlap;
    no_hand_off_to_an_older_epochs_waiter: cancelled_waiter_comes_back, first_clock_ahead(Sentinel),
        Lua("waiter.epoch ~= slot.epoch or ", "") => Ghost;

    no_reclaim_once_the_epoch_is_open: reclaim_arrives_after_new_grants, on(Single),
        Lua("(slot.closed_ms == 0 and not quorum)", "false") => Ghost;
    no_reclaim_within_an_epoch: key_is_deleted_by_hand, on(Quorum(3)),
        Lua("(run.epoch == slot.epoch or ", "(") => FalseTrust;
    a_reclaim_displaces_an_older_epochs_record: released_holder_comes_back, on(Single),
        Lua("if slot.closed_ms > 0 and lock.used > 0 and", "if false and") => Loss;
    a_reclaim_spares_this_epochs_records: two_holders_reclaim, on(Single),
        Lua("and lock.epoch ~= slot.epoch and lock.epoch ~= ANY_EPOCH then", "then") => Loss;
    a_reclaim_spares_records_of_any_epoch: visit_arrives_after_the_migration, on(Cluster),
        Lua(" and lock.epoch ~= ANY_EPOCH then", " then") => Loss;
    a_reclaim_displaces_only_offers: renewal_arrives_after_the_next_grant, first_lease_short(Quorum(3)),
        Lua("if lock.state ~= 'o' then", "if false then") => Overlap;
    only_entries_of_the_keys_generation_hold_it: dead_readers_entry_outlives_its_key, on(Single),
        Lua(" and entry.ref == lock.generation", "") => Overlap;
    nobody_joins_an_older_epochs_summary: summary_outlives_its_entries, first_clock_ahead(Sentinel),
        Lua("return lock.generation and lock.epoch ~= slot.epoch", "return false and lock.epoch") => Stall;

    a_round_needs_a_majority: holder_stays_with_the_deposed_primary, on(Sentinel),
        Rust(mutants::MAJORITY_OF_WITNESSES) => Overlap;
    trust_ends_a_grace_period_after_the_last_round: holder_stays_with_the_deposed_primary, on(Sentinel),
        Rust(mutants::WITNESS_CAP) => Overlap;
    a_round_backs_only_the_primary_that_it_names: holder_hears_of_a_primary_out_of_reach, on(Sentinel),
        Rust(mutants::SAME_PRIMARY) => Overlap;
    a_grant_needs_a_fresh_round: waiter_stays_with_the_deposed_primary, short_leases(Sentinel),
        Rust(mutants::FRESH_ROUND) => Overlap;
    a_holder_moves_only_with_a_margin: holder_moves_at_the_last_moment, on(Sentinel),
        Rust(mutants::MOVE_MARGIN) => Overlap;

    a_quorums_trust_needs_a_majority: holder_is_left_with_a_minority, on(Quorum(3)),
        Rust(mutants::MAJORITY_OF_COPIES) => Overlap;

    tokens_pass_the_high_water_mark: readers_are_granted_together, on(Single),
        Lua("max(now_us, mark + 1)", "now_us") => Token;
    a_shared_token_passes_the_mark_of_every_slot: two_slots_share_a_token, on(Cluster),
        Lua("highest_mark = slot.token", "") => Token;
    a_quorums_token_is_written_back: majorities_differ, first_clock_ahead(Quorum(3)),
        Rust(mutants::WRITE_BACK) => Token;
    a_commit_raises_the_high_water_mark: majorities_differ, first_clock_ahead(Quorum(3)),
        Lua("  note_tokens(token, run.span)\n      return", "  return") => Token;
    a_commit_needs_its_offer: offers_expire_before_their_commit, on(Quorum(3)),
        Lua("not own or own.epoch ~= slot.epoch or tonumber(own.token) > tonumber(token)", "false") => Token;
    a_commit_spares_a_later_offer: acquire_and_commit_arrive_after_a_flush, on(Quorum(3)),
        Lua(" or tonumber(own.token) > tonumber(token)", "") => Token;
    a_plain_commit_spares_a_later_offer: acquire_and_commit_arrive_after_a_flush, on(Quorum(3)),
        Lua("tonumber(offer) <= tonumber(token)", "true") => Token;
    an_older_epochs_grant_gets_a_new_token: unseen_grant_is_broken_and_comes_back, first_clock_ahead(Sentinel),
        Lua("if own.epoch ~= slot.epoch then", "if false then") => Token;

    an_expired_holder_agrees_no_token: expired_holder_releases_a_majority, on(Quorum(3)),
        Rust(mutants::NO_TOKEN_AFTER_RENEWAL) => Token;
    no_token_is_agreed_in_doubt: renewal_and_release_arrive_after_the_next_holder, on(Quorum(3)),
        Rust(mutants::NO_TOKEN_AFTER_RENEWAL) => Token;
    no_token_is_agreed_across_a_flush: renewal_and_release_arrive_after_a_flush, on(Quorum(3)),
        Rust(mutants::NO_TOKEN_AFTER_RENEWAL) => Token;
    an_agreed_token_passes_the_released_records: release_finds_a_later_hand_off, on(Quorum(3)),
        Lua("tonumber(own.token) < next_token", "true") => Token;
    an_older_epochs_record_agrees_no_token: release_is_repeated_on_a_snapshot, Setup::new(Quorum(3), ms(2000)),
        Lua("own and own.epoch == slot.epoch and", "own and") => Token;
    a_grant_with_an_agreed_token_is_no_offer: renewal_arrives_after_a_hand_off, on(Quorum(3)),
        Lua("quorum and not agreed and 'o'", "quorum and 'o'") => Overlap;
}

#[test]
fn no_hand_off_by_a_deposed_primary_is_used() {
    for shape in [Sentinel, Cluster] {
        expect(None, None, on(shape), deposed_primary_hands_off_to_a_waiter_who_moves);
        expect(None, None, short_leases(shape), deposed_primary_hands_off_and_is_promoted_again);
    }
}

#[test]
fn a_slot_that_returns_unnoticed_and_empty_waits() {
    expect(None, None, on(Cluster), slot_returns_unnoticed_and_empty);
}

#[test]
fn a_waiter_whose_offers_are_revoked_starts_over() {
    expect(None, None, on(Quorum(3)), offers_are_revoked);
}

#[test]
fn a_holder_survives_the_failover_of_a_silent_primary() {
    for shape in [Single, Sentinel, Cluster] {
        for lease in [ms(15_000), ms(30_000)] {
            expect(None, None, Setup::new(shape, lease), primary_falls_silent);
        }
    }
}
