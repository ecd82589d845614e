//! Each safety rule is needed: a scene that keeps every promise with the rule breaks one without it.
//!
//! The Lua is edited in place. For rules in Rust, see [`mutants`].

use super::checks::Breach::{self, Error, FalseTrust, Ghost, Leftover, Loss, Overlap, Stall, Token};
use super::copy_scenes::*;
use super::evidence_scenes::*;
use super::mixed_scenes::*;
use super::mutants::{self, Mutant};
use super::quorum_scenes::*;
use super::scenes::*;
use super::scripts::Scripts;
use super::steps::GRACE;
use super::table_scenes::*;
use super::vouch_scenes::*;
use super::world::{CLIENTS, Setup, World, ms};
use crate::settings::Topology::{self, Cluster, Quorum, Sentinel, Single};

/// A rule, and how to take it out.
#[derive(Clone, Copy, Debug)]
enum Without {
    Rust(Mutant),
    /// A piece of the batch script, and what to put in its place.
    Lua(&'static str, &'static str),
}
use Without::{Lua, Rust};

fn on(topology: Topology) -> Setup {
    Setup::new(topology, GRACE)
}

fn short_leases(topology: Topology) -> Setup {
    Setup { leases: [GRACE / 5; CLIENTS], ..on(topology) }
}

fn first_lease_short(topology: Topology) -> Setup {
    let mut setup = on(topology);
    setup.leases[0] = GRACE / 5;
    setup
}

/// Every lease is short, and so is the grace period of one client.
fn one_grace_short(topology: Topology, client: usize) -> Setup {
    let mut setup = short_leases(topology);
    setup.graces[client] = GRACE / 5;
    setup
}

fn unsafe_mix(topology: Topology) -> Setup {
    let mut setup = on(topology);
    (setup.leases[1], setup.graces[1]) = (GRACE * 2 / 5, GRACE * 2 / 5);
    setup
}

fn first_clock_ahead(topology: Topology) -> Setup {
    let mut setup = on(topology);
    setup.skews[0] = GRACE / 2 - ms(1);
    setup
}

/// The last client has `grace=off`, and the first primary's clock is behind its replica's.
fn one_without_grace(topology: Topology) -> Setup {
    let mut setup = on(topology);
    (setup.graces[3], setup.skews[1]) = (ms(0), GRACE / 2 - ms(1));
    setup
}

fn one_onlooker(topology: Topology) -> Setup {
    let mut setup = Setup::new(topology, GRACE / 5);
    (setup.leases[2], setup.graces[2]) = (GRACE, GRACE);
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
        Lua(" and Record.belongs_to(values[at], ids[index])", "") => Overlap;
    only_the_owner_renews: renewal_arrives_after_the_next_grant, first_lease_short(Single),
        Lua("Record.belongs_to(value, id) and ", "") => Overlap;
    only_the_owner_finds_its_record: holder_is_cut_off, on(Single),
        Lua(" and lock.first.id == id", "") => Overlap;
    a_late_request_is_refused: acquire_arrives_after_its_release, on(Single),
        Lua("return nil, 'late'", "") => Ghost;
    a_late_request_is_refused_in_cluster: acquire_arrives_after_its_release, on(Cluster),
        Lua("return nil, 'late'", "") => Ghost;
    a_late_renewal_undoes_no_downgrade: renewal_arrives_after_a_downgrade, on(Cluster),
        Lua("own.mode == 'x' and terms.mode or own.mode", "terms.mode") => Stall;
    a_batch_grants_a_name_once: two_attempts_share_a_batch, Setup { mirrors: [false; CLIENTS], ..on(Single) },
        Lua("free and not asked[key]", "free") => Overlap;

    a_new_epoch_waits_out_its_grace: restart_empty, on(Single),
        Lua("head.began = started or call.now_ms", "head.began = 0") => Overlap;
    a_missing_table_is_a_loss: slot_is_flushed, on(Cluster),
        Lua("started or call.now_ms", "started or call.epochs_begun > 1 and call.now_ms or 0") => Overlap;
    all_slots_of_a_node_wait_together: unused_slot_is_wanted_after_the_grace, on(Cluster),
        Lua("if node_closed and call.term then", "if false then") => Stall;
    a_new_replication_id_ends_the_epoch: table_comes_back, on(Single),
        Lua("current = replid == call.replid", "current = replid") => Overlap;
    a_new_term_ends_the_epoch: failover_there_and_back, on(Sentinel),
        Lua("(term == call.term or not call.term)", "true") => Overlap;
    a_node_checks_its_own_term: slot_returns_unnoticed_with_an_old_table, on(Cluster),
        Lua("elseif call.wrong_term then", "elseif false then") => Overlap;
    a_replica_confirms_nothing: demoted_primary_takes_writes, on(Single),
        Lua("Call.info_field(info, 'role:') ~= 'master'", "false") => Overlap;
    only_a_fresh_round_begins_an_epoch: client_with_an_old_term_keeps_asking, on(Sentinel),
        Lua("call.term and not Call.has(call, 'f')", "false") => Stall;

    no_shortcut_after_a_flush: uncounted_flush, on(Single),
        Lua("string.match(counted, '^calls=(%d+)') == (ledger.count or '0')", "true") => Overlap;
    no_shortcut_if_an_epoch_went_uncounted: uncounted_flush_of_an_uncounted_epoch, on(Single),
        Lua("string.find(counted, 'rejected_calls=0,', 1, true)", "true") => Overlap;
    no_shortcut_for_a_prefix_that_lost_its_table: table_is_evicted, on(Single),
        Lua(" and not ledger.last_epoch", "") => Overlap;
    no_shortcut_after_a_reset_of_statistics: statistics_are_reset_after_a_flush, on(Single),
        Lua(" and Process.calls(info, 'config|resetstat') == 0", "") => Overlap;
    no_shortcut_for_a_former_replica: uncounted_promotion, on(Single),
        Lua("received .. '/'", "'0/'") => Overlap;
    no_shortcut_after_a_promotion: failover_behind_one_address, on(Single),
        Lua("Process.calls(info, 'replicaof') + ", "") => Overlap;
    no_shortcut_under_witnesses: promoted_replica_restarts_while_witnesses_lag, on(Sentinel),
        Lua("started = not call.term and ", "started = ") => Overlap;
    the_shortcut_distrusts_a_second_of_uptime: restart_as_the_second_turns, on(Single),
        Lua("(uptime_s - 1)", "uptime_s") => Overlap;
    a_first_replica_ends_no_epoch: first_replica_attaches, on(Single),
        Lua("= has_kept(call, old, origin)", "= false") => Stall;
    only_the_process_that_began_an_epoch_continues_it: table_comes_back, on(Single),
        Lua(" and origin.run_id == server.run_id", "") => Overlap;
    a_former_replica_continues_no_epoch: managed_failover_there_and_back, on(Single),
        Lua(" and origin.history == server.history", "") => Overlap;
    a_new_term_continues_no_epoch: slot_returns_with_an_old_table, on(Cluster),
        Lua("and (head.term == call.term or not call.term)", "") => Overlap;

    the_table_excludes_without_the_mirror: mirror_is_evicted, on(Single),
        Lua("tbl.open and not values[index - first + 1]", "tbl.open") => Overlap;
    a_mirror_without_a_record_is_overwritten: mirror_outlives_its_record, on(Single),
        Lua("value == call.mirror and 'ours' or 'foreign'", "'foreign'") => Stall;
    a_renewal_restores_the_mirror: foreign_client_comes_after_an_eviction, on(Single),
        Lua("done = Mirror.create(call, key, terms.expires_text)", "") => Overlap;
    a_foreign_key_ends_a_hold: foreign_client_takes_an_evicted_mirror, on(Single),
        Lua("not record or lock.mirror == 'foreign'", "not record") => FalseTrust;
    a_release_spares_a_foreign_key: foreign_client_takes_an_evicted_mirror, on(Single),
        Lua(" and (not mirror or mirror == call.mirror)", "") => Overlap;
    a_foreign_key_blocks_a_grant: foreign_client_takes_an_evicted_mirror, on(Single),
        Lua(" or lock.mirror == 'foreign' or first_waiter", " or first_waiter") => Overlap;
    dead_holders_are_found_in_the_table: holder_of_a_permit_dies_on_a_cache, on(Single),
        Lua("lock.check_at < call.now_ms or ", "") => Stall;
    calls_sweep_the_table: holder_dies_beside_other_work, on(Single),
        Lua("require('sweep').in_passing(call, swept)", "") => Leftover;
    a_table_notes_when_it_drops_a_holder: dead_holder_is_dropped, on(Single),
        Lua("    lock.table.unsettled = true\n", "") => FalseTrust;

    an_older_record_lasts_through_the_grace: renewals_are_lost_with_the_primary, on(Single),
        Lua("  return tbl.grace_left_ms == 0\n", "return tbl.grace_left_ms == 0 or record.expires < call.now_ms\n") => Loss;
    an_older_record_ends_with_the_grace: unseen_grant_is_broken_and_comes_back, first_clock_ahead(Sentinel),
        Lua("  return tbl.grace_left_ms == 0\n", "return record.expires < call.now_ms\n") => Token;
    an_older_record_agrees_no_token: release_is_repeated_on_a_snapshot, Setup::new(Quorum(3), ms(2000)),
        Lua("  return tbl.grace_left_ms == 0\n", "return record.expires < call.now_ms\n") => Token;
    a_parked_record_outlasts_its_epoch: parked_name_meets_a_new_epoch, on(Single),
        Lua(" or record.state == 'p' or call.grace_ms", " or call.grace_ms") => Overlap;
    an_unseen_grant_waits_out_the_grace_too: unseen_grant_comes_back, first_clock_ahead(Sentinel),
        Lua("  if own and not tbl.open then", "if own then return 'granted', own.token, 1 elseif false then") => Overlap;
    no_hand_off_to_an_older_epochs_waiter: cancelled_waiter_comes_back, first_clock_ahead(Sentinel),
        Lua("waiter.epoch ~= lock.table.epoch or ", "") => Ghost;
    no_write_back_once_the_epoch_is_open: reclaim_arrives_after_new_grants, on(Single),
        Lua("((tbl.open or tbl.grace_left_ms == 0) and not terms.quorum)", "false") => Ghost;
    no_write_back_within_an_epoch: record_is_deleted_by_hand, on(Quorum(3)),
        Lua("terms.seen_epoch == tbl.epoch or ", "") => FalseTrust;
    a_write_back_goes_beside_an_older_record: released_holder_comes_back, on(Single),
        Lua("  if not Holders.is_compatible(lock, mode) then", "if not Holders.has_room(lock, mode) then") => Loss;
    a_write_back_displaces_only_offers: renewal_arrives_after_the_next_hold, first_lease_short(Quorum(3)),
        Lua("lock.offers == lock.count and ", "") => Overlap;

    a_short_grace_is_refused_beside_a_long_lease: short_grace_meets_a_long_lease, unsafe_mix(Single),
        Lua("longest > grace and ", "false and ") => Overlap;
    a_new_epoch_remembers_each_lease_anew: short_grace_meets_a_long_lease, unsafe_mix(Single),
        Lua("tbl.settings = require('settings').prolong(call, tbl.settings)", "") => Overlap;
    a_long_lease_is_refused_beside_a_short_grace: long_lease_meets_a_short_grace, unsafe_mix(Single),
        Lua("lease > shortest and ", "false and ") => Overlap;
    a_renewals_lease_always_counts: short_grace_comes_first_after_a_flush, unsafe_mix(Single),
        Lua("(use.renews or not conflict) then\n    text", "not conflict then text") => Overlap;
    a_mix_is_refused_across_a_nodes_slots: unsafe_mix_shares_no_slot, unsafe_mix(Cluster),
        Lua("call.home_tag and conflict_on_node(call, batch, terms.use)", "false") => Error;
    the_first_grace_to_pass_opens_for_all: long_grace_begins_the_epoch,
        Setup { graces: [GRACE * 3, GRACE, GRACE, GRACE], ..on(Single) },
        Lua("head.open and 'open' or ", "") => Stall;
    trust_ends_a_lease_after_the_last_round: holder_stays_with_the_deposed_primary, one_grace_short(Sentinel, 1),
        Rust(mutants::CAP_BY_LEASE) => Overlap;
    freshness_follows_the_lease: holder_moves_at_the_last_moment, one_grace_short(Sentinel, 0),
        Rust(mutants::FRESH_BY_LEASE) => Overlap;
    the_margin_follows_the_grace: holder_moves_at_the_last_moment, first_lease_short(Sentinel),
        Rust(mutants::MARGIN_BY_GRACE) => Overlap;

    a_round_needs_a_majority: holder_stays_with_the_deposed_primary, on(Sentinel),
        Rust(mutants::MAJORITY_OF_WITNESSES) => Overlap;
    trust_needs_a_recent_round: holder_stays_with_the_deposed_primary, on(Sentinel),
        Rust(mutants::WITNESS_CAP) => Overlap;
    a_round_backs_only_the_primary_that_it_names: holder_hears_of_a_primary_out_of_reach, on(Sentinel),
        Rust(mutants::SAME_PRIMARY) => Overlap;
    a_grant_needs_a_fresh_round: holder_moves_and_its_waiter_stays, on(Sentinel),
        Rust(mutants::FRESH_ROUND) => Overlap;
    a_holder_moves_only_with_a_margin: holder_moves_at_the_last_moment, on(Sentinel),
        Rust(mutants::MOVE_MARGIN) => Overlap;

    a_full_resynchronisation_is_no_evidence: replica_misses_the_grant, on(Cluster),
        Lua("previous.replid == previous_replid", "true") => Overlap;
    a_restarted_process_gives_no_evidence: old_primary_restarts_from_a_snapshot, on(Cluster),
        Lua("previous.run_id == run_id and ", "") => Overlap;
    evidence_names_the_new_primarys_life: new_primary_restarts_from_a_snapshot, on(Cluster),
        Lua(" and replid == call.replid then", " then") => Overlap;
    evidence_names_the_old_term: table_is_from_an_earlier_term, on(Sentinel),
        Lua("previous.term == old_term and ", "") => Overlap;
    evidence_names_the_new_term: voucher_sleeps_through_two_more_primaries, Setup::new(Cluster, ms(2000)),
        Lua("(call.term or '-') == term", "true") => Overlap;
    a_voucher_has_seen_both_primaries_within_a_lease: voucher_sleeps_through_another_primary, on(Sentinel),
        Rust(mutants::VOUCHER_WAS_AWAKE) => Overlap;
    a_voucher_has_its_claim_within_a_lease: claim_comes_late, Setup::new(Sentinel, ms(2000)),
        Rust(mutants::VOUCHER_WAS_AWAKE) => Overlap;
    a_voucher_goes_by_the_shortest_grace_in_use: onlooker_misses_a_primary, one_onlooker(Sentinel),
        Lua("math.min(shortest_grace, call.grace_ms)", "call.grace_ms") => Overlap;
    the_copy_undoes_no_parking: name_is_parked_before_the_copy, on(Sentinel),
        Lua(" and (own.state == 'h' or own.state == 'p' and record.state == 'p')", "") => Overlap;
    no_holder_was_dropped_since_the_cutoff: holder_renews_on_a_primary_in_between, first_lease_short(Sentinel),
        Lua(" and previous.since < tonumber(cutoff)", "") => Overlap;
    a_closed_table_is_not_inherited: planned_failover_in_a_grace_period, on(Cluster),
        Lua("head.began + math.max(call.grace_ms, longest_lease)", "0") => Overlap;
    a_closed_table_is_not_sealed: deposed_in_a_grace_period, on(Sentinel),
        Lua("whole_since >= tonumber(cutoff) or ", "") => Overlap;
    a_table_from_another_life_is_not_sealed: deposed_primary_has_restarted, on(Sentinel),
        Lua("whole_since = head.current and ", "whole_since = ") => Overlap;
    a_sealed_table_grants_nothing: deposed_primary_is_asked_after_the_copy, on(Sentinel),
        Lua("  elseif not sealed then", "elseif false then") => Overlap;
    a_seal_outlasts_fresh_rounds: deposed_primary_is_asked_during_the_copy, on(Sentinel),
        Lua(" or is_sealed(call, tbl.head)", "") => Stall;
    a_seal_has_one_heir: second_epoch_wants_the_sealed_table, on(Sentinel),
        Lua(" or sealed and sealed.heir ~= heir", "") => Overlap;
    the_seal_lasts_through_the_copy: sealed_table_is_flushed, on(Sentinel),
        Rust(mutants::SEAL_IS_CHECKED_AGAIN) => Overlap;
    only_the_heir_opens: copy_is_flushed_before_it_opens, on(Sentinel),
        Lua(" and tbl.epoch == epoch and not tbl.open", " and not tbl.open") => Overlap;
    the_copy_adds_what_the_replica_missed: deposed_primary_is_copied, on(Sentinel),
        Lua("  if record and not own then\n    Holders.add(lock, record)", "if record and not own then") => Overlap;
    the_copy_removes_what_was_released: replica_has_a_released_holder, on(Sentinel),
        Lua("and not record then\n    Holders.remove(lock, own)", "and not record then") => Stall;
    the_copy_has_the_highest_token: copy_goes_to_a_slower_clock, first_clock_ahead(Sentinel),
        Lua("Tables.note_tokens(call, tbl, tonumber(token), 1)", "") => Token;
    no_release_overtakes_the_copy: release_comes_with_the_change, on(Sentinel),
        Rust(mutants::HOLD_BACK) => Stall;
    an_older_record_counts_in_a_vouched_epoch: planned_failover, on(Cluster),
        Lua("  return tbl.grace_left_ms == 0\n", "return tbl.open or tbl.grace_left_ms == 0\n") => Overlap;
    an_older_record_is_not_granted_as_it_is: hand_off_is_in_flight, on(Cluster),
        Lua("own.epoch == tbl.epoch and lock.mirror", "lock.mirror") => Overlap;
    no_vouching_after_a_sweep_without_grace: client_without_grace_sweeps_first, one_without_grace(Sentinel),
        Lua("call.grace_ms == 0 and not tbl.head.open", "false") => Overlap;
    a_client_without_grace_withdraws_a_vouch: client_without_grace_sweeps_later, one_without_grace(Sentinel),
        Lua("tbl.head.vouched and call.grace_ms == 0 and not call.only_looks", "false") => Overlap;

    a_quorums_trust_needs_a_majority: holder_is_left_with_a_minority, on(Quorum(3)),
        Rust(mutants::MAJORITY_OF_COPIES) => Overlap;

    tokens_pass_the_high_water_mark: readers_are_granted_together, on(Single),
        Lua("max(call.now_us, call.highest_token + 1)", "call.now_us") => Token;
    a_shared_token_passes_the_mark_of_every_slot: two_slots_share_a_token, on(Cluster),
        Lua("call.highest_token + 1", "tbl.token + 1") => Token;
    a_quorums_token_is_written_back: majorities_differ, first_clock_ahead(Quorum(3)),
        Rust(mutants::WRITE_BACK) => Token;
    a_commit_raises_the_high_water_mark: majorities_differ, first_clock_ahead(Quorum(3)),
        Lua("Tables.note_tokens(call, tbl, tokens[index], terms.span)", "") => Token;
    a_parked_offer_takes_the_holders_token: name_is_parked_on_a_slow_node, first_clock_ahead(Quorum(3)),
        Lua(" + ms, token = token }", " + ms }") => Token;
    a_commit_needs_its_offer: offers_expire_before_their_commit, on(Quorum(3)),
        Lua("not own or own.epoch ~= tbl.epoch or own.token > token", "false") => Token;
    a_commit_spares_a_later_offer: acquire_and_commit_arrive_after_a_flush, on(Quorum(3)),
        Lua(" or own.token > token", "") => Token;

    an_expired_holder_agrees_no_token: expired_holder_releases_a_majority, on(Quorum(3)),
        Rust(mutants::NO_TOKEN_AFTER_RENEWAL) => Token;
    no_token_is_agreed_in_doubt: renewal_and_release_arrive_after_the_next_holder, on(Quorum(3)),
        Rust(mutants::NO_TOKEN_AFTER_RENEWAL) => Token;
    no_token_is_agreed_across_a_flush: renewal_and_release_arrive_after_a_flush, on(Quorum(3)),
        Rust(mutants::NO_TOKEN_AFTER_RENEWAL) => Token;
    an_agreed_token_passes_the_released_records: release_finds_a_later_hand_off, on(Quorum(3)),
        Lua("own.token < agreed_token", "true") => Token;
    a_grant_with_an_agreed_token_is_no_offer: renewal_arrives_after_a_hand_off, on(Quorum(3)),
        Lua("and not agreed and 'o'", "and 'o'") => Overlap;
}

#[test]
fn no_hand_off_by_a_deposed_primary_is_used() {
    for topology in [Sentinel, Cluster] {
        expect(None, None, on(topology), deposed_primary_hands_off_to_a_waiter_who_moves);
        expect(None, None, short_leases(topology), deposed_primary_hands_off_and_is_promoted_again);
    }
}

#[test]
fn a_change_that_loses_nothing_makes_no_pause() {
    for topology in [Single, Sentinel, Cluster] {
        expect(None, None, on(topology), planned_failover);
        expect(None, None, on(topology), planned_failovers_there_and_back);
        expect(None, None, on(topology), backlog_is_freed);
    }
    expect(None, None, on(Cluster), another_slot_arrives);
}

#[test]
fn no_primary_vouches_for_itself_behind_a_plain_address() {
    expect(None, None, on(Single), kept_connection_breaks);
}

#[test]
fn vouching_may_be_interrupted_at_any_step() {
    use Mishap::{Dies, FailsBack, NewPrimaryIsFlushed, OldPrimaryIsFlushed, Sleeps};
    let scripts = Scripts::new();
    for (topology, copies) in [(Sentinel, true), (Sentinel, false), (Cluster, false), (Single, false)] {
        for mishap in [Dies, Sleeps, OldPrimaryIsFlushed, NewPrimaryIsFlushed, FailsBack] {
            let interrupts = |calls: &usize| {
                let mut world = World::new(on(topology), &scripts, *calls as u64, true);
                world.warm_up();
                let was_vouching = vouching_is_interrupted(&mut world, copies, *calls, mishap);
                world.finish();
                assert!(world.violation.is_none(), "{mishap:?}, {calls} calls:\n{}", world.trace.unwrap_or_default());
                was_vouching
            };
            assert!((0..).take_while(interrupts).count() >= 4, "vouching takes at least four requests");
        }
    }
}

#[test]
fn holders_write_back_beside_each_other() {
    expect(None, None, on(Single), two_holders_reclaim);
    expect(None, None, on(Cluster), visit_arrives_after_the_migration);
}

#[test]
fn a_waiter_whose_offers_are_revoked_starts_over() {
    expect(None, None, on(Quorum(3)), offers_are_revoked);
}

#[test]
fn a_holder_survives_the_failover_of_a_silent_primary() {
    for topology in [Single, Sentinel, Cluster] {
        for lease in [ms(15_000), ms(30_000)] {
            expect(None, None, Setup::new(topology, lease), primary_falls_silent);
        }
    }
}
