//! What the components of Meitner say to each other, and how they sign it.
