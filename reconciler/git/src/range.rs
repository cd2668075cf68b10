//! Ranges of versions, by the rules of Flux, which are those of the Go library Masterminds/semver.
//!
//! Cargo's rules, which the `semver` crate's own ranges follow, have no `!=` and admit fewer pre-releases.
//!
//! Where that library makes an exception, the general rule holds here: `~0.0.0` is `0.0.x` and not every version, `*`
//! stands for every version after any operator, and `!=1.2.x` excludes the pre-releases of 1.2 too.

use std::cmp::Ordering;
use std::str::FromStr;

use semver::{BuildMetadata, Prerelease, Version};

/// Alternatives, which `||` separates. Each is a list of conditions that must all hold.
#[derive(Debug)]
pub(crate) struct Range(Vec<Vec<Condition>>);

/// Why a text is not a range.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidRange {
    #[error("a version is missing")]
    MissingVersion,
    #[error("{0:?} is not an operator")]
    Operator(String),
    #[error("{0:?} is not a version")]
    Version(String),
}

/// One comparison, such as `>=1.2`.
#[derive(Debug)]
struct Condition {
    operator: Operator,
    /// The version that was written, with a zero for each number that was left out or is a wildcard.
    version: Version,
    /// How many of the three numbers were given.
    precision: usize,
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Equal,
    NotEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    Tilde,
    Caret,
}

impl Range {
    /// Whether the version is in the range. A pre-release can only be in an alternative that names a pre-release.
    pub fn contains(&self, version: &Version) -> bool {
        self.0.iter().any(|conditions| {
            let admits_prereleases = conditions.iter().any(|condition| !condition.version.pre.is_empty());
            (admits_prereleases || version.pre.is_empty()) && conditions.iter().all(|it| it.holds(version))
        })
    }
}

impl FromStr for Range {
    type Err = InvalidRange;

    fn from_str(text: &str) -> Result<Self, InvalidRange> {
        text.split("||").map(conditions).collect::<Result<_, _>>().map(Self)
    }
}

/// Reads one alternative. Spaces or commas separate its conditions, and `A - B` means `>=A <=B`.
fn conditions(text: &str) -> Result<Vec<Condition>, InvalidRange> {
    let mut words = text.split([' ', '\t', '\n', ',']).filter(|word| !word.is_empty()).peekable();
    let mut conditions = Vec::new();
    while let Some(word) = words.next() {
        let mut version = word.trim_start_matches(['<', '>', '=', '!', '~', '^']);
        let sign = &word[..word.len() - version.len()];
        if version.is_empty() {
            version = words.next().ok_or(InvalidRange::MissingVersion)?;
        }
        if sign.is_empty() && words.next_if_eq(&"-").is_some() {
            let highest = words.next().ok_or(InvalidRange::MissingVersion)?;
            conditions.push(Condition::new(Operator::GreaterOrEqual, version)?);
            conditions.push(Condition::new(Operator::LessOrEqual, highest)?);
        } else {
            conditions.push(Condition::new(sign.parse()?, version)?);
        }
    }
    if conditions.is_empty() {
        return Err(InvalidRange::MissingVersion);
    }
    Ok(conditions)
}

impl FromStr for Operator {
    type Err = InvalidRange;

    fn from_str(sign: &str) -> Result<Self, InvalidRange> {
        Ok(match sign {
            "" | "=" => Self::Equal,
            "!=" => Self::NotEqual,
            ">" => Self::Greater,
            ">=" | "=>" => Self::GreaterOrEqual,
            "<" => Self::Less,
            "<=" | "=<" => Self::LessOrEqual,
            "~" | "~>" => Self::Tilde,
            "^" => Self::Caret,
            _ => return Err(InvalidRange::Operator(sign.to_owned())),
        })
    }
}

impl Condition {
    /// `written` is a version that may be partial, such as `v1.2`, `1.x` or `1.2.3-rc.1`.
    fn new(operator: Operator, written: &str) -> Result<Self, InvalidRange> {
        let invalid = || InvalidRange::Version(written.to_owned());
        let text = written.strip_prefix('v').unwrap_or(written);
        let (text, build) = text.split_once('+').unwrap_or((text, ""));
        let (text, prerelease) = text.split_once('-').unwrap_or((text, ""));
        let parts = Vec::from_iter(text.split('.'));
        let is_wildcard = |part: &str| matches!(part, "x" | "X" | "*");
        let is_valid = |part: &&str| is_wildcard(part) || part.parse::<u64>().is_ok();
        if parts.len() > 3 || !parts.iter().all(is_valid) || written.ends_with(['-', '+']) {
            return Err(invalid());
        }
        BuildMetadata::new(build).map_err(|_| invalid())?;
        let given: Vec<u64> = parts.iter().map_while(|part| part.parse().ok()).collect();
        let [major, minor, patch] = [0, 1, 2].map(|index| given.get(index).copied().unwrap_or(0));
        let pre = Prerelease::new(prerelease).map_err(|_| invalid())?;
        Ok(Self { operator, version: Version { pre, ..Version::new(major, minor, patch) }, precision: given.len() })
    }

    fn holds(&self, version: &Version) -> bool {
        let own = numbers(&self.version);
        let compare_first = |count: usize| numbers(version)[..count].cmp(&own[..count]);
        let exact = version.cmp_precedence(&self.version);
        // A partial version stands for all that begin as it does.
        let order = if self.precision == 3 { exact } else { compare_first(self.precision) };
        match self.operator {
            Operator::Equal => exact.is_ge() && order == Ordering::Equal,
            Operator::NotEqual => order.is_ne(),
            Operator::Greater => order.is_gt(),
            Operator::GreaterOrEqual => exact.is_ge(),
            Operator::Less => exact.is_lt(),
            Operator::LessOrEqual => order.is_le(),
            Operator::Tilde => exact.is_ge() && compare_first(self.precision.min(2)).is_eq(),
            Operator::Caret => {
                let first_above_zero = own.iter().position(|number| *number > 0);
                exact.is_ge() && compare_first(first_above_zero.map_or(self.precision, |index| index + 1)).is_eq()
            }
        }
    }
}

fn numbers(version: &Version) -> [u64; 3] {
    [version.major, version.minor, version.patch]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_admits_what_flux_does() {
        let cases = [
            (">=1.0.0-0", "1.0.0-rc.1 1.1.0-rc.1 2.0.0", "0.9.0"),
            (">=1.0.0", "1.0.0 1.1.0", "1.1.0-rc.1"),
            (">=1.0.0-0 <2", "1.5.0-beta 2.0.0-rc.1", "2.0.0"),
            ("1.x || >=2.0.0-0", "1.1.0 2.1.0-rc.1", "1.1.0-rc.1"),
            ("1.x-0", "1.0.0-rc.1 1.9.0", "2.0.0-rc.1"),
            ("^1.2, !=1.3.0", "1.2.0 1.3.1", "1.3.0 1.3.0+build 1.4.0-rc.1"),
            ("!= 1.3.x", "1.2.9 1.4.0", "1.3.0 1.3.7"),
            ("=>1.2 =<1.3", "1.2.0 1.3.9", "1.1.9 1.4.0"),
            ("~>1.2.3", "1.2.3 1.2.9", "1.2.2 1.3.0"),
            (">1.2", "1.3.0", "1.2.9"),
            ("^0.0.3", "0.0.3", "0.0.4"),
            ("v1 - 2.1, !=1.5.0", "1.0.0 2.1.9", "1.5.0 2.2.0"),
            (">=2024.01", "2024.1.0", "2023.12.0"),
        ];
        for (text, inside, outside) in cases {
            let range: Range = text.parse().unwrap();
            let contains = |version: &str| range.contains(&version.parse().unwrap());
            assert!(inside.split(' ').all(contains), "{text} lacks one of {inside}");
            assert!(!outside.split(' ').any(contains), "{text} has one of {outside}");
        }
    }

    #[test]
    fn a_range_with_no_prerelease_means_what_it_does_to_cargo() {
        let small = || 0..3;
        let versions = small().flat_map(|a| small().flat_map(move |b| small().map(move |c| Version::new(a, b, c))));
        let versions = Vec::from_iter(versions);
        let mut bounds = Vec::new();
        for version @ Version { major, minor, .. } in &versions {
            bounds.extend([version.to_string(), format!("{major}.{minor}"), format!("{major}.x"), major.to_string()]);
        }
        for sign in ["=", ">", ">=", "<", "<=", "~", "^"] {
            for text in bounds.iter().map(|bound| format!("{sign}{bound}")) {
                let ours: Range = text.parse().unwrap();
                let cargos: semver::VersionReq = text.parse().unwrap();
                for version in &versions {
                    assert_eq!(ours.contains(version), cargos.matches(version), "{version} in {text}");
                }
            }
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let error = |text: &str| text.parse::<Range>().unwrap_err();
        assert_eq!(error("==1.0"), InvalidRange::Operator("==".into()));
        assert_eq!(error("1.2.3.4"), InvalidRange::Version("1.2.3.4".into()));
        assert_eq!(error(">=1 && <2"), InvalidRange::Version("&&".into()));
        for text in ["", "1.x ||", ">=1 <", "1 -"] {
            assert_eq!(error(text), InvalidRange::MissingVersion, "{text}");
        }
    }
}
