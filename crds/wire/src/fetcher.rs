//! The fetcher's requests and answers.
