use std::time::Duration;

use proptest::prelude::*;

use super::*;

const CAPACITY: Capacity = Capacity { entries: 10, bytes: 100 };
const SMALL: Load = Load { bytes: 1, group: None };

fn holding(count: usize) -> Schedule<usize> {
    let mut schedule = Schedule::new(CAPACITY);
    (0..count).for_each(|item| schedule.admit(item, SMALL, 0));
    schedule
}

fn all_taken(call: &Call<usize>) -> Outcome {
    Ok(vec![Ok(()); call.entries.len()])
}

fn outage() -> Failure {
    Failure::TryAgain("down".into())
}

#[test]
fn a_trickle_goes_at_once_and_then_gathers_behind_the_calls_in_flight() {
    let (mut schedule, now) = (holding(0), Instant::now());
    let mut calls = Vec::new();
    for item in 0..SLACK_CALLS_MAX + 12 {
        schedule.admit(item, SMALL, 0);
        calls.extend(schedule.next_call(now));
    }
    assert_eq!(calls.iter().map(|call| call.entries.len()).collect::<Vec<_>>(), [1, 1, 1, 1, 10]);

    let answered = calls.remove(0);
    let outcome = all_taken(&answered);
    schedule.finish(answered, outcome, now);
    assert_eq!(schedule.next_call(now).unwrap().entries.len(), 2);
}

#[test]
fn a_dead_destination_gets_one_call_every_thirty_seconds_and_nothing_more_is_read() {
    let (mut schedule, mut now) = (holding(500), Instant::now());
    let mut rounds = Vec::new();
    for _ in 0..40 {
        let calls: Vec<_> = std::iter::from_fn(|| schedule.next_call(now)).collect();
        let count = calls.len();
        calls.into_iter().for_each(|call| assert!(schedule.finish(call, Err(outage()), now).is_empty()));
        assert!(!schedule.has_room());
        let next = schedule.deadline(now).unwrap();
        rounds.push((count, next - now));
        now = next;
    }
    assert_eq!(rounds[..2], [(16, Duration::from_millis(50)), (1, Duration::from_millis(100))]);
    assert_eq!(rounds[39], (1, Duration::from_secs(30)));
}

#[test]
fn a_healthy_destination_gets_twice_the_calls_each_round_up_to_a_bound() {
    let (mut schedule, now) = (holding(10_000), Instant::now());
    let rounds = [(); 6].map(|()| {
        let calls: Vec<_> = std::iter::from_fn(|| schedule.next_call(now)).collect();
        let count = calls.len();
        for call in calls {
            let outcome = all_taken(&call);
            schedule.finish(call, outcome, now);
        }
        count
    });
    assert_eq!(rounds, [16, 32, 64, 128, 256, 256]);
}

#[test]
fn one_busy_group_cannot_hold_more_than_the_budget() {
    let mut schedule = holding(0);
    let admitted = (0..1000).take_while(|&item| {
        schedule.admit(item, Load { bytes: 1, group: Some(7) }, 1 << 20);
        schedule.has_room()
    });
    assert_eq!(admitted.count(), (HELD_BYTES_MAX >> 20) - 1);
}

/// What a destination does with one call.
#[derive(Clone, Debug)]
enum Mood {
    Down,
    /// Fails the entries whose bits are set, and refuses a poisoned one singly, as SQS does.
    Flaky(u16),
    /// Refuses the whole call for one poisoned entry, as SNS does.
    Strict,
}

fn answer(mood: &Mood, call: &Call<usize>, poisoned: impl Fn(usize) -> bool) -> Outcome {
    let never = || Failure::Never("poison".into());
    match mood {
        Mood::Down => Err(outage()),
        Mood::Strict if call.items().any(|&item| poisoned(item)) => Err(never()),
        Mood::Strict => all_taken(call),
        Mood::Flaky(failing) => Ok((call.items().enumerate())
            .map(|(place, &item)| match (failing >> place & 1 == 1, poisoned(item)) {
                (true, _) => Err(outage()),
                (false, true) => Err(never()),
                (false, false) => Ok(()),
            })
            .collect()),
    }
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn whatever_fails_each_record_settles_once_in_its_groups_order_and_only_poison_is_refused(
        records in prop::collection::vec((1..130_usize, prop::option::of(0..6_u64), prop::bool::weighted(0.1)), 0..150),
        script in prop::collection::vec(
            (0..12_usize, any::<usize>(), prop_oneof![Just(Mood::Down), Just(Mood::Strict), any::<u16>().prop_map(Mood::Flaky)]),
            0..80,
        ),
        divisor in 1..20_usize,
    ) {
        let load = |item: usize| Load { bytes: records[item].0.div_ceil(divisor), group: records[item].1 };
        let poisoned = |item: usize| records[item].2;
        let (mut schedule, mut now) = (holding(0), Instant::now());
        let (mut unread, mut script) = (0..records.len(), script.into_iter());
        let (mut in_flight, mut settled) = (Vec::new(), vec![false; records.len()]);

        for step in 0.. {
            prop_assert!(step < 5000, "no end in sight");
            let (arrivals, pick, mood) = script.next().unwrap_or((records.len(), 0, Mood::Strict));
            unread.by_ref().take(arrivals).for_each(|item| schedule.admit(item, load(item), 0));
            while let Some(call) = schedule.next_call(now) {
                let bytes: usize = call.items().map(|&item| load(item).bytes).sum();
                prop_assert!(call.entries.len() == 1 || (call.entries.len() <= 10 && bytes <= CAPACITY.bytes));
                for &item in call.items() {
                    let ahead = |earlier: usize| load(item).group.is_some() && load(earlier).group == load(item).group;
                    prop_assert!((0..item).all(|earlier| settled[earlier] || !ahead(earlier)), "{item} overtook");
                }
                in_flight.push(call);
            }
            if in_flight.is_empty() {
                match schedule.deadline(now) {
                    Some(deadline) => now = deadline,
                    None if unread.is_empty() => break,
                    None => {}
                }
                continue;
            }
            let call = in_flight.swap_remove(pick % in_flight.len());
            let outcome = answer(&mood, &call, poisoned);
            for Settled { item, refusal } in schedule.finish(call, outcome, now) {
                prop_assert!(!std::mem::replace(&mut settled[item], true), "{item} settled twice");
                prop_assert_eq!(refusal.is_some(), poisoned(item));
            }
        }
        prop_assert!(settled.iter().all(|&done| done));
        prop_assert_eq!((schedule.held_bytes, schedule.resting_count, schedule.groups.len()), (0, 0, 0));
    }
}
