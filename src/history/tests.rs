//! A row, against a plain list of its calls.

use std::{collections::BTreeSet, sync::Arc};

use super::*;
use crate::{
    derived::Amount,
    json::Json,
    model::{ProblemType, Time, TokenClaims, User},
    testing::Dice,
};

const WINDOW: Duration = Duration::seconds(640);
const START: Time = Time(1_800_000_000_000);

fn history(window: Duration) -> History {
    History {
        name: "refunds".into(),
        tools: ["orders/refund_order".into()].into(),
        per: Per::Everyone,
        key: vec!["order_id".into()],
        sum: Some("amount".into()),
        is_whole: true,
        window,
    }
}

/// A call whose policies read `read`.
fn call(history: History, read: &[Member], amount: usize) -> HistoryUse {
    let mut plan = HistoryPlan::new(&Arc::new(history), Vec::new());
    plan.read = Some(read.to_vec());
    plan.read_anywhere = read.to_vec();
    let mut call = Arc::new(plan).for_call(&Json::Null, "").ok().unwrap();
    call.amount = Amount::of_total(&Json::parse(&amount.to_string(), 1).unwrap()).unwrap();
    call
}

fn claims(user: &str) -> TokenClaims {
    TokenClaims {
        token_id: "token".into(),
        parent_ids: Vec::new(),
        delegation_id: "delegation".into(),
        user: Arc::new(User { id: user.into(), ..User::default() }),
        actors: vec!["bot".into()],
        allowed_actors: None,
        audience: Vec::new(),
        scopes: BTreeSet::new(),
        limits: Vec::new(),
        issued: START,
        expires: Time::NEVER,
    }
}

fn add(row: &mut HistoryRow, call: &HistoryUse, user: &str, now: Time) -> Mark {
    row.record("row".into(), call, &claims(user), now)
}

struct Listed {
    user: String,
    amount: usize,
    at: Time,
    progress: Progress,
    mark: Mark,
}

/// The count, successes and sum of the calls since `earliest`.
fn tally(calls: &[Listed], earliest: Time) -> [u64; 3] {
    let within = || calls.iter().filter(|call| call.at > earliest);
    let succeeded = within().filter(|call| call.progress == Progress::Succeeded).count();
    [within().count(), succeeded, within().map(|call| call.amount).sum()].map(|it| it as u64)
}

#[test]
fn a_row_is_never_early_and_at_most_one_part_late() {
    let read = [Member::Users];
    for seed in 0..40 {
        let mut dice = Dice(seed);
        let (mut row, mut calls, mut now) = (HistoryRow::default(), Vec::<Listed>::new(), START);
        for _ in 0..300 {
            now = now + Duration(dice.pick(&[0, 1, 999, 10_000, 10_001, 60_000]));
            let running: Vec<usize> =
                (0..calls.len()).filter(|it| calls[*it].progress == Progress::Running).collect();
            match dice.below(6) {
                0..3 => {
                    let (user, amount) = (format!("user{}", dice.below(9)), dice.below(100));
                    let mark = add(&mut row, &call(history(WINDOW), &read, amount), &user, now);
                    calls.push(Listed { user, amount, at: now, progress: Progress::Running, mark });
                }
                _ if running.is_empty() => {}
                3 => {
                    let gone = calls.remove(dice.pick(&running));
                    row.take_back(&gone.mark, &gone.user, Progress::Running, now);
                }
                _ => {
                    let ended = &mut calls[dice.pick(&running)];
                    ended.progress = dice.pick(&[Progress::Succeeded, Progress::Failed]);
                    row.finish(&ended.mark, ended.progress == Progress::Succeeded);
                }
            }
            row = serde_json::from_str(&serde_json::to_string(&row).unwrap()).unwrap();

            let totals = row.totals_for(&call(history(WINDOW), &read, 0), now).unwrap();
            let got = [totals.count, totals.succeeded, totals.sum.whole() as u64];
            let least = tally(&calls, now - WINDOW);
            let most = tally(&calls, now - WINDOW - WINDOW.one_part());
            for index in 0..3 {
                assert!((least[index]..=most[index]).contains(&got[index]), "seed {seed}: {got:?}");
            }
            let running = calls.iter().filter(|call| call.progress == Progress::Running).count();
            assert_eq!(totals.running, running as u64, "seed {seed}");
            let within = || calls.iter().filter(|call| call.at > now - WINDOW);
            assert!(totals.last >= within().map(|call| call.at).max(), "seed {seed}");
            let mut counted = calls.iter().rev().take(totals.count as usize);
            assert!(counted.all(|call| totals.users.contains(&call.user)), "seed {seed}");
            assert!(row.expires() > now || least[0] == 0, "seed {seed}");
        }
    }
}

#[test]
fn a_call_that_is_taken_back_leaves_no_trace() {
    let call = call(history(WINDOW), &[Member::Users, Member::Agents], 5);
    let mut row = HistoryRow::default();
    add(&mut row, &call, "alice", START);
    let later = START + Duration::seconds(1);
    let before = row.totals_for(&call, later).unwrap();
    let mark = add(&mut row, &call, "bob", later);
    row.take_back(&mark, &"bob".into(), Progress::Running, later);
    assert_eq!(row.totals_for(&call, later).unwrap(), before);
    assert_eq!((before.last, before.users), (Some(START), ["alice".into()].into()));
}

#[test]
fn a_name_stays_for_exactly_as_long_as_its_call_counts() {
    let call = call(history(WINDOW), &[Member::Users], 5);
    let mut row = HistoryRow::default();
    let first = add(&mut row, &call, "alice", START);
    row.finish(&first, true);
    let later = START + Duration::seconds(1);
    let second = add(&mut row, &call, "alice", later);
    row.take_back(&second, &"alice".into(), Progress::Running, later);

    for (now, expected) in [(START + WINDOW, (1, 1)), (later + WINDOW, (0, 0))] {
        let totals = row.totals_for(&call, now).unwrap();
        assert_eq!((totals.succeeded, totals.users.len()), expected);
    }
}

#[test]
fn a_row_does_not_grow_with_its_calls() {
    let call = call(history(WINDOW), &[], 5000);
    let mut row = HistoryRow::default();
    for number in 0..20_000 {
        let mark = add(&mut row, &call, &format!("user{number}"), START + Duration(number * 100));
        row.finish(&mark, true);
    }
    assert!(serde_json::to_string(&row).unwrap().len() < 4 << 10);
}

#[test]
fn no_name_is_dropped_to_make_room() {
    let call = call(history(WINDOW), &[Member::Users], 1);
    let mut row = HistoryRow::default();
    for number in 0..1000 {
        add(&mut row, &call, &format!("user{number}"), START);
    }
    let room = |user, now| row.check_room(&call, &claims(user), now).map_err(|it| it.kind);
    assert_eq!(room("user7", START), Ok(()));
    assert_eq!(room("another", START), Err(ProblemType::LimitExceeded));
    assert_eq!(room("another", START + WINDOW), Ok(()));

    // Nor by a replica whose bundle does not read them yet.
    add(&mut row, &self::call(history(WINDOW), &[], 1), "user7", START);
    assert_eq!(row.totals_for(&call, START).unwrap().users.len(), 1000);
}

#[test]
fn names_that_were_not_kept_are_never_read_as_absent() {
    let (unread, read) =
        (call(history(WINDOW), &[], 1), call(history(WINDOW), &[Member::Users], 1));
    let mut row = HistoryRow::default();
    for number in 0..32 {
        add(&mut row, &unread, &format!("user{number}"), START);
    }
    assert_eq!(row.totals_for(&read, START).unwrap().users.len(), 32);
    add(&mut row, &unread, "another", START);
    assert!(row.check_room(&unread, &claims("yet another"), START).is_ok());
    assert_eq!(row.totals_for(&read, START).unwrap_err().kind, ProblemType::LimitExceeded);
    let end = START + WINDOW + WINDOW.one_part();
    assert!(row.totals_for(&read, end).unwrap().users.is_empty());
}
