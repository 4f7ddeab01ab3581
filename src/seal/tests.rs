use proptest::{prelude::*, sample::Index};

use super::*;
use crate::model::Time;

fn key() -> SealKey {
    SealKey::from_pkcs8(&SealKey::generate().unwrap()).unwrap()
}

fn entry(number: usize) -> String {
    let time = Time(number as i64 * 1000);
    export_line(&format!(r#"{{"id":"e{number}","time":"{time}","event":"decision","user":"zoë"}}"#))
}

/// An export whose ranges hold these numbers of entries. The last checkpoint says `removed`.
fn export(key: &SealKey, sizes: &[usize], removed: i64) -> Vec<String> {
    let mut lines = Vec::new();
    let mut previous = String::new();
    for (number, size) in (1..).zip(sizes) {
        let mut hash = RangeHash::default();
        for _ in 0..*size {
            lines.push(entry(lines.len()));
            hash.add(lines.last().unwrap());
        }
        let checkpoint = Checkpoint {
            number,
            began: Time(1500),
            latest: Time(number),
            previous,
            entries: *size,
            sha256: hash.finish(),
            removed: if number == sizes.len() as i64 { removed } else { 0 },
            expired: Time(removed),
            key_id: key.public.id.clone(),
            ..Checkpoint::default()
        };
        lines.push(checkpoint.sign(key));
        previous = hash_of(lines.last().unwrap());
    }
    lines
}

fn verify(key: &SealKey, lines: &[String], kept: Option<&String>) -> Summary {
    let mut verifier = Verifier::new(vec![key.public.clone()]);
    if let Some(line) = kept {
        verifier.expect(line).unwrap();
    }
    lines.iter().for_each(|line| verifier.add(line));
    verifier.finish()
}

#[derive(Clone, Debug)]
enum Edit {
    Change(Index, Index, char),
    AddEntry(Index),
    AddCheckpoint(Index),
    Remove(Index, usize),
    Move(Index, Index),
}

impl Edit {
    fn any() -> impl Strategy<Value = Self> {
        let at = any::<Index>;
        prop_oneof![
            (at(), at(), prop::char::range('!', '~')).prop_map(|(a, b, c)| Self::Change(a, b, c)),
            at().prop_map(Self::AddEntry),
            at().prop_map(Self::AddCheckpoint),
            (at(), 1..8_usize).prop_map(|(at, count)| Self::Remove(at, count)),
            (at(), at()).prop_map(|(from, to)| Self::Move(from, to)),
        ]
    }

    fn apply(&self, lines: &mut Vec<String>) {
        let length = lines.len();
        match self {
            Self::Change(line, column, new) => {
                let line = line.get_mut(lines);
                let column = column.index(line.len());
                line.replace_range(column..=column, &new.to_string());
            }
            Self::AddEntry(at) => lines.insert(at.index(length), entry(1000)),
            Self::AddCheckpoint(at) => {
                lines.insert(at.index(length + 1), export(&key(), &[0], 0).remove(0));
            }
            Self::Remove(at, count) => {
                let start = at.index(length);
                lines.drain(start..length.min(start + count));
            }
            Self::Move(from, to) => {
                let line = lines.remove(from.index(length));
                lines.insert(to.index(length), line);
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(1000))]

    #[test]
    fn every_edit_is_caught_and_only_a_lost_tail_needs_a_kept_checkpoint(
        sizes in prop::collection::vec(0..4_usize, 1..6),
        edit in Edit::any(),
    ) {
        let key = key();
        let whole = export(&key, &sizes, 0);
        prop_assert_eq!(verify(&key, &whole, whole.last()).fault_count, 0);

        let mut edited = whole.clone();
        edit.apply(&mut edited);
        let is_changed = edited != whole;
        prop_assert_eq!(verify(&key, &edited, whole.last()).fault_count > 0, is_changed);

        // What follows the last checkpoint that is left counts as not yet sealed.
        let sealed = edited.iter().rposition(|it| Checkpoint::is_line(it)).map_or(0, |at| at + 1);
        let has_lost_tail = whole.starts_with(&edited[..sealed]) && sealed < whole.len();
        prop_assert!(verify(&key, &edited, None).fault_count > 0 || !is_changed || has_lost_tail);
    }

    #[test]
    fn repeated_lines_and_other_line_ends_change_nothing(
        sizes in prop::collection::vec(0..4_usize, 1..6),
        restart in any::<(Index, Index)>(),
    ) {
        let key = key();
        let whole = export(&key, &sizes, 0);
        let reached = restart.0.index(whole.len() + 1);
        let resumed = restart.1.index(reached + 1);
        let lines = whole[..reached].iter().chain(&whole[resumed..]);
        let lines: Vec<String> = lines.flat_map(|it| [format!("{it}\r"), String::new()]).collect();
        let summary = verify(&key, &lines, whole.last());
        prop_assert_eq!(summary.faults, [""; 0]);
        prop_assert_eq!(summary.sealed, sizes.iter().sum::<usize>());
        prop_assert_eq!(summary.repeated_lines, reached - resumed);
    }
}

#[test]
fn a_chain_may_begin_only_where_retention_or_a_kept_checkpoint_says() {
    let key = key();
    let lines = export(&key, &[1, 1, 1, 1], 1);
    let after_retention = verify(&key, &lines[2..], None);
    assert_eq!((after_retention.fault_count, after_retention.first_checkpoint), (0, 2));
    assert!(verify(&key, &lines[4..], None).faults[0].contains("checkpoints 2 to 2 are missing"));
    assert_eq!(verify(&key, &lines[4..], Some(&lines[3])).fault_count, 0);
    let of_other_chain = &export(&key, &[2, 0], 0)[3];
    assert_eq!(verify(&key, &lines[4..], Some(of_other_chain)).fault_count, 2);
}

#[test]
fn retention_excuses_only_a_kept_checkpoint_that_had_expired() {
    let key = key();
    let lines = export(&key, &[1, 1, 1, 1], 2);
    assert_eq!(verify(&key, &lines[4..], Some(&lines[1])).fault_count, 0);
    let old = Checkpoint::read_unchecked(&lines[1]).unwrap();
    let recent = Checkpoint { latest: Time(3), ..old }.sign(&key);
    let faults = verify(&key, &lines[4..], Some(&recent)).faults;
    assert!(faults[0].contains("retention has removed only"), "{faults:?}");
}

#[test]
fn a_fault_names_its_range_and_the_other_ranges_still_count() {
    let key = key();
    let mut lines = export(&key, &[2, 2, 2], 0);
    lines.remove(3);
    lines.push(entry(50));
    let summary = verify(&key, &lines, None);
    assert_eq!(summary.fault_count, 1);
    assert!(summary.faults[0].starts_with("lines 4 to 5: "), "{:?}", summary.faults);
    assert_eq!((summary.sealed, summary.not_yet_sealed), (4, 1));
    assert_eq!((summary.predating, summary.predating_lines), (2, Some([1, 2])));
}

#[test]
fn a_line_is_plain_ascii_and_the_same_json() {
    let json = "{\"a\":\"é\u{7f}\u{202e}😀\\n\"}";
    assert_eq!(export_line(json), r#"{"a":"\u00e9\u007f\u202e\ud83d\ude00\n"}"#);
}
