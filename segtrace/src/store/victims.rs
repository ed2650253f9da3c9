//! Chooses what goes when the store is too large. Owners can pad their files, so the largest pays.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

/// In the order of removal among those of one owner.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub is_incident: bool,
    /// False if its date was set to the future.
    pub is_dated_truly: bool,
    pub written: SystemTime,
    pub name: String,
    pub owner: u32,
    pub bytes: u64,
}

/// What one owner has. Sparse files can add up to more than 64 bits hold.
#[derive(Default)]
struct Share {
    bytes: u128,
    entries: VecDeque<Entry>,
}

/// If `entries` exceed `room`, frees a tenth more than it must, so that this is not soon needed again.
pub(crate) fn take_excess(entries: &mut Vec<Entry>, room: u64) -> Vec<Entry> {
    if bytes(entries) <= room {
        return Vec::new();
    }
    entries.sort();
    let newest = entries.last().filter(|it| it.is_incident && it.is_dated_truly).cloned();
    let mut shares = BTreeMap::<u32, Share>::new();
    for entry in entries.drain(..) {
        let share = shares.entry(entry.owner).or_default();
        share.bytes += u128::from(entry.bytes);
        share.entries.push_back(entry);
    }

    let room = u128::from(room);
    let mut used: u128 = shares.values().map(|share| share.bytes).sum();
    let mut victims = Vec::new();
    // An incident does not go for that tenth alone, unless one of its owner's had to.
    let mut losing_incidents = Vec::new();
    while used > room - room / 10
        && let Some(share) = shares.values_mut().max_by_key(|share| share.bytes)
        && let Some(entry) = share.entries.pop_front()
    {
        if entry.is_incident && !losing_incidents.contains(&entry.owner) {
            if used <= room {
                entries.push(entry);
                break;
            }
            losing_incidents.push(entry.owner);
        }
        share.bytes -= u128::from(entry.bytes);
        used -= u128::from(entry.bytes);
        // The newest incident stays, and no other owner pays for that.
        if newest.as_ref() == Some(&entry) { entries.push(entry) } else { victims.push(entry) }
    }
    entries.extend(shares.into_values().flat_map(|share| share.entries));
    victims
}

pub(crate) fn bytes(entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| entry.bytes).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Which of these go from a room of 100. They are oldest first; a capital names an incident.
    fn victims(stored: &[(char, u32, u64)]) -> String {
        let entry = |(&(name, owner, bytes), second): (&(char, u32, u64), u64)| Entry {
            is_incident: name.is_uppercase(),
            is_dated_truly: true,
            written: SystemTime::UNIX_EPOCH + Duration::from_secs(second),
            name: name.into(),
            owner,
            bytes,
        };
        let mut entries: Vec<_> = stored.iter().zip(0..).map(entry).collect();
        let victims = take_excess(&mut entries, 100);
        assert_eq!(entries.len() + victims.len(), stored.len());
        victims.into_iter().map(|entry| entry.name).collect()
    }

    /// A padded file costs other owners nothing, even while it is the newest.
    #[test]
    fn the_largest_owner_pays() {
        assert_eq!(victims(&[('a', 1, 5), ('B', 1, 80), ('C', 2, u64::MAX), ('D', 1, 5)]), "C");
        assert_eq!(victims(&[('A', 1, 95), ('B', 2, 1), ('c', 2, 1), ('D', 2, 200)]), "cB");
        assert_eq!(victims(&[('A', 1, 30), ('B', 2, 40), ('C', 2, 20), ('D', 1, 15)]), "B");
    }

    /// The newest incident does not lift the limit for the others.
    #[test]
    fn the_others_keep_to_the_room() {
        assert_eq!(victims(&[('A', 1, 60), ('B', 1, 60), ('C', 2, 200)]), "A");
    }

    /// Incidents that fit do not make way for their owner's profiles.
    #[test]
    fn profiles_go_first() {
        assert_eq!(victims(&[('A', 1, 50), ('B', 1, 45), ('c', 1, 10)]), "c");
    }
}
