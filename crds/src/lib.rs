//! The resources of Meitner and Fission, and their validation.
