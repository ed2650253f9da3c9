//! Workers that wait for their user's next request.

use std::collections::VecDeque;

use crate::model::User;

/// One for each of the `MOST` users who were served last.
pub(crate) struct Idle<W, const MOST: usize>(VecDeque<(User, W)>);

impl<W, const MOST: usize> Default for Idle<W, MOST> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<W, const MOST: usize> Idle<W, MOST> {
    /// The user may have killed it meanwhile.
    pub(crate) fn take(&mut self, user: &User) -> Option<W> {
        let index = self.0.iter().position(|(whose, _)| whose == user)?;
        self.0.remove(index).map(|(_, worker)| worker)
    }

    pub(crate) fn put(&mut self, user: &User, worker: W) {
        self.take(user);
        self.0.push_front((user.clone(), worker));
        self.0.truncate(MOST);
    }
}
