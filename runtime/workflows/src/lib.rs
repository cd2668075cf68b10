//! Decides what a workflow's run does next.
//!
//! A run, and each branch of it, is at a [`Position`]: a state and that state's input. A [`Program`] moves a position on until
//! there is something to wait for, and says what as a [`Next`]. It has no I/O and no clock. The durable store keeps the
//! positions, does what is next, and comes back with the result.

#![warn(missing_docs)]

mod document;
mod failure;
mod interpreter;
pub mod limits;
mod program;
#[cfg(test)]
mod tests;

pub use crate::document::Document;
pub use crate::failure::{Failure, error_type, result_of};
pub use crate::interpreter::{Branch, Fork, Inputs, Interpreter, Next, Position, Task};
pub use crate::program::{Program, definition};
