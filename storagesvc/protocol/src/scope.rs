//! Whose a row is.

use serde::{Deserialize, Serialize};

/// A track in the namespace that its functions run in, or that namespace's plain objects.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Scope {
    /// For a preview, this is not its Repository's namespace.
    pub namespace: String,
    /// Such as `shop` or `shop.pr-7`. It is empty for plain objects.
    pub track: String,
}

impl Scope {
    /// The scope of a track, or with none, of the namespace's plain objects.
    pub fn new(namespace: &str, track: Option<&str>) -> Self {
        Self { namespace: namespace.to_owned(), track: track.unwrap_or_default().to_owned() }
    }

    /// Whether it is a preview's.
    pub fn is_preview(&self) -> bool {
        self.track.contains('.')
    }

    /// Whether the two have their topics and keyspaces in common.
    ///
    /// Plain objects share with the production track of each Repository in their namespace, so a function keeps its state when
    /// a Repository adopts it. Two Repositories share nothing with each other, and a preview nothing with anyone.
    pub fn shares_with(&self, other: &Self) -> bool {
        if self.is_preview() || other.is_preview() {
            return self == other;
        }
        self.namespace == other.namespace
            && (self.track == other.track || self.track.is_empty() || other.track.is_empty())
    }

    /// Whether it may read and steer the other's jobs and runs: its own, and for plain objects all that they share with.
    pub fn reaches(&self, other: &Self) -> bool {
        self == other || (self.track.is_empty() && self.shares_with(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_objects_share_beyond_their_own_track() {
        let [plain, shop, blog, preview] =
            ["", "shop", "blog", "shop.pr-7"].map(|track| Scope::new("team", Some(track)));
        assert!(plain.shares_with(&shop) && shop.shares_with(&plain) && preview.shares_with(&preview));
        assert!(!shop.shares_with(&blog) && !shop.shares_with(&preview) && !plain.shares_with(&preview));
        assert!(!plain.shares_with(&Scope::new("other", None)));
        assert!(plain.reaches(&shop) && !shop.reaches(&plain) && !plain.reaches(&preview));
    }
}
