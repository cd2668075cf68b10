//! Why a file cannot be read, decrypted or edited.

/// A cause, which follows the file's name in a message.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Error {
    /// The parser gave up at this line. Its own words are left out, as they may quote a value.
    #[error("it is not valid YAML, at line {0}")]
    Yaml(u64),
    /// The file has no `sops` section.
    #[error("it is not encrypted; run `sops encrypt --in-place` on it, and change any value that Git has seen")]
    NotEncrypted,
    /// The value of this key was left out of the encryption, or added by hand.
    #[error("the value of {0} is not encrypted; remove it, and add it with `meitner secret set` or `sops edit`")]
    PlainValue(String),
    /// The file is encrypted with other kinds of key only, or needs several at once.
    #[error("it has no age recipient that can decrypt it alone; PGP, KMS and several key groups are not supported")]
    NoRecipient,
    /// None of the keys is one of the file's recipients.
    #[error("it is encrypted to {recipients}, and the key is for {keys}")]
    WrongKey {
        /// The file's recipients.
        recipients: String,
        /// The public halves of the keys that were tried.
        keys: String,
    },
    /// This part of the file fails its authentication.
    #[error("{0} does not match: it was edited or merged without sops; restore it from Git, and use `sops edit`")]
    Damaged(String),
    /// Anything else, in words.
    #[error("{0}")]
    Invalid(String),
}
